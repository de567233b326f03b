"""Attention with a learned vector for the relation between each query and key."""

import math
from typing import Any

import keras
from keras import ops

from hornwork.layers.parts import cache as caching
from hornwork.layers.parts import multi_head
from hornwork.layers.parts.cache import Cache
from hornwork.layers.parts.multi_head import MultiHead
from hornwork.ops import checks
from hornwork.ops.kernels.attention import Attention
from hornwork.ops.kernels.pairs import ByKey, ByPair, ByRelation, Pairs
from hornwork.ops.labels import nan_unless
from hornwork.ops.types import Index, Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class RelationalAttention(MultiHead):
    """Relation-aware attention (Shaw et al., 2018; Wang et al., 2020) that stores no scores.

    With r = relations[i, j], a head's score is q_i · (k_j + key_table[r]) / √head_dim, and it
    mixes v_j + value_table[r]. All heads share the tables. The layer has no residual connection or
    normalization; `TransformerBlock` adds those. Keras padding masks hide keys, and a query with no
    allowed key gives only the output bias.

    >>> x, relations = keras.ops.ones((2, 5, 16)), keras.ops.zeros((2, 5, 5), "int32")
    >>> tuple(RelationalAttention(num_heads=2, head_dim=8, num_relations=3)(x, relations).shape)
    (2, 5, 16)

    Args:
        num_heads: the number of heads.
        head_dim: the size of each head.
        num_relations: the number of rows in each table. None means no tables, for relations that
            are passed as vectors.
        dropout: the dropout rate of the attention weights.
        causal: hide later keys.
        seed: the random seed for dropout.

    Call arguments:
        x: (batch, length, width), the source of the queries.
        relations: ids (batch, length, keys). An id out of range, even a masked one, makes its
            query's output NaN. Alternatively, vectors (batch, length, keys, head_dim) that replace
            the tables' rows: one tensor for both keys and values, or a pair.
        context: (batch, keys, any width), the source of keys and values. The default is `x`.
        attention_mask: (batch, [heads,] length, keys), true where attention is allowed. Any axis
            may be 1.
        cache: from `empty_cache` or the last call. Its slots are then the keys.
        cache_update_index: the slot for the first new key, or (batch,) for one slot per row. If
            omitted, the cache is only read, as when an earlier call has cached the context.
        return_attention_scores: also return the attention weights (batch, heads, length, keys),
            before dropout. This builds the full score matrix.

    Returns:
        The output (batch, length, width), followed by the attention weights if requested, and by
            the new cache if a cache was passed.
    """

    def __init__(
        self,
        num_heads: int,
        head_dim: int,
        num_relations: int | None,
        dropout: float = 0.0,
        causal: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, head_dim, causal, dropout, seed, **kwargs)
        if num_relations is not None:
            num_relations = checks.integer("num_relations", num_relations)
        self.num_relations = num_relations

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        width = multi_head.sequence_width("x", x_shape)
        context_width = multi_head.sequence_width("context", context_shape or x_shape)
        self.query_kernel, self.query_bias = (
            self._add_kernel("query", width),
            self._add_bias("query"),
        )
        self.key_kernel, self.key_bias = (
            self._add_kernel("key", context_width),
            self._add_bias("key"),
        )
        self.value_kernel = self._add_kernel("value", context_width)
        self.value_bias = self._add_bias("value")
        self.output_kernel = self._add_kernel("output", width, is_output=True)
        self.output_bias = self.add_weight((width,), "zeros", name="output_bias")
        if self.num_relations is not None:
            self.key_table = self.add_weight((self.num_relations, self.head_dim), name="key_table")
            self.value_table = self.add_weight(self.key_table.shape, name="value_table")

    def call(
        self,
        x: Tensor,
        relations: Tensor | tuple[Tensor, Tensor],
        context: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        cache_update_index: Index | None = None,
        return_attention_scores: bool = False,
        training: bool = False,
        x_mask: Tensor | None = None,
        context_mask: Tensor | None = None,
    ) -> Any:
        check_relations(relations)
        checks.shape("x", x.shape, (None, None, self.query_kernel.shape[0]))
        if cache is None and cache_update_index is not None:
            checks.refuse("cache", "given with `cache_update_index`", cache)
        if cache is not None and cache_update_index is None and self.causal:
            checks.refuse("cache_update_index", "given to a causal layer with a cache", None)
        x = multi_head.without_padding(self._cast(x), x_mask)
        queries = self._project(x, self.query_kernel, self.query_bias) * (
            1 / math.sqrt(self.head_dim)
        )

        offset, causal_masks = 0, ()
        if cache is None or cache_update_index is not None:
            is_present = x_mask if context is None else context_mask
            context = x if context is None else multi_head.without_padding(context, is_present)
            checks.shape("context", context.shape, (x.shape[0], None, self.key_kernel.shape[0]))
            keys = self._project(context, self.key_kernel, self.key_bias)
            values = self._project(context, self.value_kernel, self.value_bias)
            if cache is not None:
                new = caching.place(cache, cache_update_index, ops.shape(keys)[2])
                is_present = multi_head.all_present(context, is_present)
                cache = caching.write(cache, new, keys, values, is_present)
                offset, causal_masks = new.causal_offset, new.causal_masks(cache)
        if cache is not None:
            keys, values, is_present = *cache[:2], cache[2] > 0

        for_keys, for_values, is_valid = self._pairs(relations, (*x.shape[:2], keys.shape[2]))
        attention = Attention(
            (queries, queries),
            (ByKey(keys), for_keys),
            (ByKey(values), for_values),
            masks=causal_masks if self.causal else (),
            causal_offset=offset if self.causal else None,
        )
        output, weights = self._attend(
            attention, attention_mask, is_present, training, return_attention_scores
        )
        output = nan_unless(is_valid, output + self._cast(self.output_bias))
        return multi_head.results(output, weights, cache)

    def _pairs(self, relations: Any, shape: Shape) -> tuple[Pairs, Pairs, Tensor]:
        """Return the relations for keys and for values, and which queries have only valid ids."""
        if (
            isinstance(relations, tuple | list)
            or len(relations.shape) == 4
            or not self.num_relations
        ):
            for_keys, for_values = (
                relations if isinstance(relations, tuple | list) else [relations] * 2
            )
            for vectors in (for_keys, for_values):
                checks.shape("relations", vectors.shape, (*shape, self.head_dim))
            return ByPair(self._cast(for_keys)), ByPair(self._cast(for_values)), True
        checks.shape("relations", relations.shape, shape)
        ids = ops.cast(relations, "int32")
        lowest, highest = ops.min(ids, axis=-1, keepdims=True), ops.max(ids, axis=-1, keepdims=True)
        return (
            ByRelation(self._cast(self.key_table), ids),
            ByRelation(self._cast(self.value_table), ids),
            (lowest >= 0) & (highest < self.num_relations),
        )

    def compute_output_spec(
        self,
        x: Tensor,
        relations: Any,
        context: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        cache_update_index: Index | None = None,
        return_attention_scores: bool = False,
        **others: Any,
    ) -> Any:
        check_relations(relations)
        keys = (x if context is None else context).shape[1]
        return self._output_spec(x, keys, cache, return_attention_scores)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_relations": self.num_relations}


def check_relations(relations: Any) -> None:
    if relations is None:
        expected = "ids (batch, length, keys) or vectors, since the attention is relational"
        checks.refuse("relations", expected, relations)

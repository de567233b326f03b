"""Attention by content and distance: Transformer-XL's, T5's, ALiBi and rotary."""

import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from hornwork.layers.parts import cache as caching
from hornwork.layers.parts import memory as memories
from hornwork.layers.parts import multi_head
from hornwork.layers.parts.cache import Cache
from hornwork.layers.parts.distance_biases import alibi_slopes, bucket_table
from hornwork.layers.parts.multi_head import MultiHead
from hornwork.ops import checks
from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.attention import Attention
from hornwork.ops.kernels.pairs import ByDistance, ByKey, ByRelation
from hornwork.ops.kernels.scores import Band
from hornwork.ops.types import Index, Shape, Tensor

_FARTHEST_TABULATED = 1024
_POSITIONS = ("sinusoid", "learned", "buckets", "alibi", "rotary")
_WITH_CONTENT_BIAS = ("sinusoid", "learned")
_BASE = 10_000.0
_FARTHEST_BUCKET = 128  # As in T5.


def _waves(library: Any, distances: Any, width: int, base: float = _BASE) -> Any:
    """Return sines and then cosines (..., width). `library` is NumPy or `keras.ops`."""
    rates = library.array((base ** (-np.arange(0, width, 2) / width)).astype("float32"))
    angles = distances[..., None] * rates
    return library.concatenate([library.sin(angles), library.cos(angles)], axis=-1)[..., :width]


@functools.cache
def _wave_table(farthest: int, width: int) -> np.ndarray:
    return _waves(np, np.arange(-farthest, farthest + 1, dtype="float32"), width)


@keras.saving.register_keras_serializable(package="hornwork")
class RelativeAttention(MultiHead):
    """Self-attention by content and distance (Dai et al., 2019), in memory linear in the length.

    With d the distance from key j forward to query i, a head's score is 1/√head_dim times

    - "sinusoid": (q_i + content_bias) · k_j + (q_i + position_bias) · (sinusoid(d) position_kernel)
    - "learned": (q_i + content_bias) · k_j + q_i · distance_table[d] + distance_bias[d]
    - "rotary": rotate(q_i, i) · rotate(k_j, j) (Su et al., 2021). Channel n and channel
      n + head_dim / 2 turn together by position · rotary_base^(−2n / head_dim), as in Llama.

    or it is q_i · k_j / √head_dim plus

    - "buckets": bucket_bias[bucket(d)], as in T5 (Raffel et al., 2020)
    - "alibi": −slope · |d|, with a fixed slope for each head (Press, Smith and Lewis, 2022)

    The layer has no residual connection or normalization; `TransformerBlock` adds those. Keras
    padding masks on `x` and `memory` hide keys, and a query with no allowed key gives zeros.
    Padding at the end of `memory`, or of an earlier call with the cache, does not count as
    distance.

    >>> x, earlier = keras.ops.ones((2, 5, 16)), keras.ops.ones((2, 3, 16))
    >>> tuple(RelativeAttention(num_heads=2, head_dim=8)(x, memory=earlier).shape)
    (2, 5, 16)

    Args:
        num_heads: the number of heads.
        head_dim: the size of each head.
        positions: one of the five above.
        max_distance: distances are clipped to this value. "learned" requires it: the tables have a
            row for each distance from 0 and, unless causal, rows for negative distances, indexed
            from the end. For "buckets" the default is 128. For "rotary" it must be None.
        causal: hide later keys.
        dropout: the dropout rate of the attention weights.
        seed: the random seed for dropout.
        window: sliding-window attention. A query sees only keys at a distance below `window`, and
            computation outside the window is skipped (Beltagy, Peters and Cohan, 2020).
        num_key_value_heads: grouped-query attention (Ainslie et al., 2023). Consecutive heads share
            this many key and value heads, and the cache shrinks to match. It must divide
            `num_heads`, which is the default.
        num_buckets: the number of rows in `bucket_bias`. Unless causal, half are for later keys.
        rotary_base: the base of the rotary angles.

    Call arguments:
        x: (batch, length, width).
        memory: (batch, slots, width), the inputs that came just before `x`. Its gradient is not
            stopped.
        attention_mask: (batch, [heads,] length, keys), true where attention is allowed. Any axis
            may be 1. The keys are memory and then `x`, or else the cache's slots.
        cache: from `empty_cache` or the last call, in place of `memory`. It keeps padding masks.
        cache_update_index: the slot of the first token of `x`, or (batch,) for one slot per row.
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
        positions: str = "sinusoid",
        max_distance: int | None = None,
        causal: bool = True,
        dropout: float = 0.0,
        seed: int | None = None,
        window: int | None = None,
        num_key_value_heads: int | None = None,
        num_buckets: int = 32,
        rotary_base: float = _BASE,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, head_dim, causal, dropout, seed, **kwargs)
        self.positions = checks.choice("positions", positions, _POSITIONS)
        self.num_buckets, nearest = checks.integer("num_buckets", num_buckets, minimum=4), 0
        if positions == "buckets":
            max_distance = _FARTHEST_BUCKET if max_distance is None else max_distance
            nearest = num_buckets // (2 if causal else 4) + 1
        self.rotary_base = checks.number("rotary_base", rotary_base, above=1)
        if positions == "rotary" and head_dim % 2:
            checks.refuse("head_dim", "even for rotary positions", head_dim)
        if positions == "rotary" and max_distance is not None:
            checks.refuse("max_distance", "None for rotary positions; use `window`", max_distance)
        if max_distance is not None or positions == "learned":
            max_distance = checks.integer("max_distance", max_distance, minimum=nearest)
        self.max_distance = max_distance
        self.window = None if window is None else checks.integer("window", window)
        if num_key_value_heads is not None:
            self.num_key_value_heads = checks.integer("num_key_value_heads", num_key_value_heads)
            if num_heads % num_key_value_heads:
                checks.refuse(
                    "num_key_value_heads", f"a divisor of {num_heads}", num_key_value_heads
                )

    def build(self, x_shape: Shape) -> None:
        width = multi_head.sequence_width("x", x_shape)
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: width})
        self.query_kernel = self._add_kernel("query", width)
        self.key_kernel = self._add_kernel("key", width)
        self.value_kernel = self._add_kernel("value", width)
        self.output_kernel = self._add_kernel("output", width, is_output=True)
        if self.positions in _WITH_CONTENT_BIAS:
            self.content_bias = self._add_bias("content")
        if self.positions == "sinusoid":
            self.position_kernel = self._add_kernel("position", width)
            self.position_bias = self._add_bias("position")
        elif self.positions == "learned":
            shape = ((1 if self.causal else 2) * (self.max_distance or 0) + 1, self.num_heads)
            small = keras.initializers.RandomNormal(stddev=0.02)
            self.distance_table = self.add_weight(
                (*shape, self.head_dim), small, name="distance_table"
            )
            self.distance_bias = self.add_weight(shape, "zeros", name="distance_bias")
        elif self.positions == "buckets":
            shape = (self.num_buckets, self.num_heads)
            self.bucket_bias = self.add_weight(shape, "zeros", autocast=False, name="bucket_bias")

    def call(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        cache_update_index: Index | None = None,
        return_attention_scores: bool = False,
        training: bool = False,
        # Keras passes `mask` when x is the only tensor, and the other two otherwise.
        mask: Tensor | None = None,
        x_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        if (cache is None) != (cache_update_index is None) or not (cache is None or memory is None):
            raise ValueError(
                "Pass `cache` and `cache_update_index` together, and without `memory`."
            )
        is_present = x_mask if mask is None else mask
        context = x = multi_head.without_padding(self._cast(x), is_present)
        offset, shifts = 0, None
        if memory is not None:
            checks.shape("memory", memory.shape, (x.shape[0], None, x.shape[2]))
            memory = multi_head.without_padding(self._cast(memory), memory_mask)
            context, offset = ops.concatenate([memory, x], axis=1), ops.shape(memory)[1]
            if not (is_present is None and memory_mask is None):
                parts = [(memory, memory_mask), (x, is_present)]
                is_present = ops.concatenate([multi_head.all_present(*p) for p in parts], axis=1)
            if memory_mask is not None:  # Shift each row's real memory next to its first query.
                shifts = memories.trailing_padding(ops.cast(memory_mask, "bool"))
                roll = functools.partial(memories.roll, shifts=shifts, slots=offset)
                context, is_present = roll(context, axis=1), roll(is_present, axis=1)
                if attention_mask is not None and attention_mask.shape[-1] != 1:
                    attention_mask = roll(attention_mask, axis=-1)

        queries = self._project(x, self.query_kernel)
        keys = self._project(context, self.key_kernel)
        values = self._project(context, self.value_kernel)
        if cache is None:
            positions = ops.arange(ops.shape(keys)[2], dtype="int32")[None]
            queries, keys = (
                self._rotated(queries, positions[:, offset:]),
                self._rotated(keys, positions),
            )
            attention = self._in_sequence(queries, keys, values, offset)
        else:
            new = caching.place(cache, cache_update_index, ops.shape(x)[1])
            queries, keys = (self._rotated(y, new.positions - 1) for y in (queries, keys))
            cache = caching.write(cache, new, keys, values, multi_head.all_present(x, is_present))
            attention, is_present = self._in_cache(queries, cache, new), cache[2] > 0
        output, weights = self._attend(
            attention, attention_mask, is_present, training, return_attention_scores
        )
        if weights is not None and shifts is not None:
            weights = memories.roll(weights, -shifts, offset, axis=-1)
        return multi_head.results(output, weights, cache)

    def _rotated(self, x: Tensor, positions: Tensor) -> Tensor:
        """Rotate queries or keys by their `positions` (batch, length), in rotary mode only."""
        if self.positions != "rotary":
            return x
        waves = _waves(ops, ops.cast(positions, "float32"), self.head_dim, self.rotary_base)
        sines, cosines = ops.split(waves[:, None], 2, axis=-1)
        first, second = ops.split(ops.cast(x, "float32"), 2, axis=-1)
        halves = [first * cosines - second * sines, second * cosines + first * sines]
        return ops.cast(ops.concatenate(halves, axis=-1), x.dtype)

    def _by_content(self, queries: Tensor, keys: Tensor, values: Tensor) -> Attention:
        if self.positions in _WITH_CONTENT_BIAS:
            queries = queries + self._cast(self.content_bias)[:, None]
        keys, values = (ByKey(self._for_each_head(x)) for x in (keys, values))
        return Attention((queries * self._scale,), (keys,), (values,))

    def _in_sequence(
        self, queries: Tensor, keys: Tensor, values: Tensor, offset: Index
    ) -> Attention:
        """Return attention in which key j is at position j, and query i at i + `offset`."""
        attention = self._by_content(queries, keys, values)._replace(
            causal_offset=offset if self.causal else None,
            band=None if self.window is None else Band(self.window, offset),
        )
        if self.positions == "rotary":
            return attention
        length = ops.shape(queries)[2]
        # When causal, the table's last `length` − 1 rows are for later keys only.
        rows = ops.shape(keys)[2] + (1 if self.causal else length)
        queries, table = self._position_term(
            queries, offset + length - ops.arange(rows, dtype="int32")
        )
        if self.causal:
            table = ops.pad(table, [[0, 0]] * (len(table.shape) - 2) + [[0, length - 1], [0, 0]])
        return attention.with_score_term(queries, ByDistance(table, length))

    def _in_cache(self, queries: Tensor, cache: Cache, new: caching.NewTokens) -> Attention:
        """Return attention that uses the cached positions, which differ from row to row."""
        keys, values, positions = cache
        if isinstance(new.start, int):  # The tokens are the first, so the slots are the positions.
            return self._in_sequence(queries, keys, values, 0)
        distances = new.positions[:, :, None] - positions[:, None]
        masks = () if self.window is None else (ops.abs(distances)[:, None] < self.window,)
        attention = self._by_content(queries, keys, values)._replace(
            masks=masks + (new.causal_masks(cache) if self.causal else ()),
            causal_offset=new.causal_offset if self.causal else None,
        )
        if self.positions == "rotary":
            return attention
        lowest, highest = 0 if self.causal else 1 - ops.shape(queries)[2], ops.shape(keys)[2] - 1
        if self.max_distance is not None:
            highest = tiles.smaller(highest, self.max_distance)
        queries, table = self._position_term(
            queries, ops.arange(lowest, highest + 1, dtype="int32")
        )
        return attention.with_score_term(queries, ByRelation(table, distances - lowest))

    @property
    def _scale(self) -> float:
        return 1 / math.sqrt(self.head_dim)

    def _for_each_head(self, x: Tensor) -> Tensor:
        if self.num_key_value_heads == self.num_heads:
            return x
        batch, _, length, depth = ops.shape(x)
        copies = ops.stack([x] * (self.num_heads // self.num_key_value_heads), axis=2)
        return ops.reshape(copies, (batch, self.num_heads, length, depth))

    def _position_term(self, queries: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Return scaled queries, and a table ([heads,] distances, depth) to multiply them by."""
        if self.max_distance is not None:
            lowest = 0 if self.causal else -self.max_distance
            distances = ops.clip(distances, lowest, self.max_distance)
        if self.positions not in _WITH_CONTENT_BIAS:
            return self._bias_term(queries, distances)
        term = self._sinusoid_term if self.positions == "sinusoid" else self._learned_term
        queries, table = term(queries, distances)
        return queries * self._scale, table

    def _sinusoid_term(self, queries: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        width, length = self.position_kernel.shape[0], queries.shape[2]
        if self.max_distance is not None and self.max_distance <= _FARTHEST_TABULATED:
            # Computing sines for every cache slot would take much of a decoding step's time.
            table = _wave_table(self.max_distance, width)
            waves = self._cast(ops.take(table, distances + self.max_distance, axis=0))
        else:
            waves = self._cast(_waves(ops, ops.cast(distances, "float32"), width))
        queries = queries + self._cast(self.position_bias)[:, None]
        if (
            queries.shape[0] is not None
            and length is not None
            and queries.shape[0] * length < self.head_dim
        ):
            # In decoding, projecting the few queries is cheaper than projecting every distance.
            return ops.einsum("bhqd,whd->bhqw", queries, self._cast(self.position_kernel)), waves
        return queries, self._project(waves[None], self.position_kernel)[0]

    def _learned_term(self, queries: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        # The bias is one more column of the table, against a constant in the queries.
        parts = [self._cast(self.distance_table), self._cast(self.distance_bias)[..., None]]
        table = ops.take(
            ops.transpose(ops.concatenate(parts, axis=-1), (1, 0, 2)), distances, axis=1
        )
        return ops.concatenate([queries, ops.ones_like(queries[..., :1])], axis=-1), table

    def _bias_term(self, queries: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Return queries of ones and a bias table of depth 1, in float32 as ALiBi is unbounded."""
        if self.positions == "alibi":
            slopes = ops.convert_to_tensor(alibi_slopes(self.num_heads))
            biases = -slopes[:, None] * ops.cast(ops.abs(distances), "float32")
        else:
            table = bucket_table(self.num_buckets, self.max_distance, self.causal)
            buckets = ops.take(table, distances + self.max_distance)
            biases = ops.take(ops.transpose(self.bucket_bias), buckets, axis=1)
        return ops.ones_like(queries[..., :1], "float32"), biases[..., None]

    def compute_output_spec(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        cache_update_index: Index | None = None,
        return_attention_scores: bool = False,
        **others: Any,
    ) -> Any:
        lengths = [part.shape[1] for part in (x, memory) if part is not None]
        keys = None if None in lengths else sum(lengths)
        return self._output_spec(x, keys, cache, return_attention_scores)

    def get_config(self) -> dict[str, Any]:
        names = ["positions", "max_distance", "window", "num_key_value_heads"]
        names += ["num_buckets", "rotary_base"]
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

"""A transformer block around one of Hornwork's attention layers."""

from collections.abc import Callable
from typing import Any, Self

import keras
from keras import ops

from hornwork.layers.parts import multi_head
from hornwork.layers.parts.cache import Cache
from hornwork.layers.parts.multi_head import MultiHead, SelfAttending
from hornwork.layers.relational_attention import RelationalAttention, check_relations
from hornwork.ops import checks
from hornwork.ops.types import Index, Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class TransformerBlock(SelfAttending):
    """Attention and a feed-forward network, each with a residual connection and a layer norm.

    The block takes the attention layer's call arguments, by name, and has the same return values.
    `memory` holds this block's earlier inputs, and is normalized like `x`. `context` is not
    normalized.

    >>> from hornwork.layers import RelativeAttention
    >>> block = TransformerBlock(RelativeAttention(num_heads=2, head_dim=8), feed_forward_dim=32)
    >>> tuple(block(keras.ops.ones((2, 5, 16))).shape)
    (2, 5, 16)

    Args:
        attention: a `RelativeAttention` or a `RelationalAttention`.
        feed_forward_dim: the hidden width of the feed-forward network.
        norm: "pre" is x + f(norm(x)) (Xiong et al., 2020), and a stack of these needs one more norm
            at its end. "post" is norm(x + f(x)) (Vaswani et al., 2017).
        activation: the activation of the feed-forward network.
        dropout: the dropout rate of each branch's output.
    """

    def __init__(
        self,
        attention: MultiHead,
        feed_forward_dim: int,
        norm: str = "pre",
        activation: str | Callable = "gelu",
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        # Autocasting would round relation ids that come as floats.
        super().__init__(**{**kwargs, "autocast": False})
        if not isinstance(attention, MultiHead):
            checks.refuse("attention", "a RelativeAttention or a RelationalAttention", attention)
        try:
            self.activation = keras.activations.get(activation)
        except ValueError:
            checks.refuse("activation", "a Keras activation", activation)
        self.attention = attention
        self.feed_forward_dim = checks.integer("feed_forward_dim", feed_forward_dim)
        self.norm = checks.choice("norm", norm, ("pre", "post"))
        self.dropout = checks.number("dropout", dropout, at_least=0, below=1)
        self.supports_masking = True

    def empty_cache(self, batch_size: Index, length: Index) -> Cache:
        """Return an empty cache for `length` tokens. Each of its arrays has the batch first."""
        return self.attention.empty_cache(batch_size, length)

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        self._check_arguments(context=context_shape)
        width, dtype = multi_head.sequence_width("x", x_shape), self.dtype_policy
        self.attention_norm, self.feed_forward_norm = (
            keras.layers.LayerNormalization(epsilon=1e-5, dtype=dtype, name=f"{name}_norm")
            for name in ("attention", "feed_forward")
        )
        self.feed_forward_in = keras.layers.Dense(
            self.feed_forward_dim, self.activation, dtype=dtype, name="feed_forward_in"
        )
        self.feed_forward_out = keras.layers.Dense(width, dtype=dtype, name="feed_forward_out")
        self.branch_dropout = keras.layers.Dropout(self.dropout, dtype=dtype, name="dropout")
        if not self.attention.built:
            self.attention.build(*filter(None, (x_shape, context_shape)))
        for layer in (self.attention_norm, self.feed_forward_norm, self.feed_forward_in):
            layer.build(x_shape)
        self.feed_forward_out.build((*x_shape[:-1], self.feed_forward_dim))

    def call(
        self,
        x: Tensor,
        relations: Any = None,
        memory: Tensor | None = None,
        context: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        cache_update_index: Index | None = None,
        return_attention_scores: bool = False,
        training: bool = False,
        # Keras passes `mask` when x is the only tensor, and the other three otherwise.
        mask: Tensor | None = None,
        x_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        context_mask: Tensor | None = None,
    ) -> Any:
        self._check_arguments(relations=relations, memory=memory, context=context)
        x, is_pre = ops.cast(x, self.compute_dtype), self.norm == "pre"
        arguments = _given(
            relations=relations,
            memory=self.attention_norm(memory) if is_pre and memory is not None else memory,
            context=context,
            attention_mask=attention_mask,
            cache=cache,
            cache_update_index=cache_update_index,
            return_attention_scores=return_attention_scores,
            x_mask=x_mask if mask is None else mask,
            memory_mask=memory_mask,
            context_mask=context_mask,
        )
        attended = self.attention(
            self.attention_norm(x) if is_pre else x, **arguments, training=training
        )
        change, *extras = attended if isinstance(attended, tuple) else (attended,)
        x = x + self.branch_dropout(change, training=training)
        x = x if is_pre else self.attention_norm(x)

        change = self.feed_forward_out(
            self.feed_forward_in(self.feed_forward_norm(x) if is_pre else x)
        )
        x = x + self.branch_dropout(change, training=training)
        return multi_head.results(x if is_pre else self.feed_forward_norm(x), *extras)

    def _check_arguments(self, **arguments: Any) -> None:
        is_relational = isinstance(self.attention, RelationalAttention)
        for name in _given(**arguments):
            if (name == "memory") == is_relational:
                raise ValueError(
                    f"This block's {type(self.attention).__name__} takes no `{name}`. "
                    "RelativeAttention takes `memory`, by name. RelationalAttention takes "
                    "`relations`, and `context` for attention to another sequence."
                )
        if is_relational and "relations" in arguments:
            check_relations(arguments["relations"])

    def compute_output_spec(
        self, x: Tensor, relations: Any = None, memory: Tensor | None = None, **others: Any
    ) -> Any:
        self._check_arguments(relations=relations, memory=memory, context=others.get("context"))
        arguments = _given(relations=relations, memory=memory, **others)
        return self.attention.compute_output_spec(x, **arguments)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "attention": keras.saving.serialize_keras_object(self.attention),
            "feed_forward_dim": self.feed_forward_dim,
            "norm": self.norm,
            "activation": keras.activations.serialize(self.activation),
            "dropout": self.dropout,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        attention = keras.saving.deserialize_keras_object(config["attention"])
        return super().from_config({**config, "attention": attention})


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}

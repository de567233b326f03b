"""What the attention layers share: heads, masks, dropout, the cache and their outputs."""

import warnings
from typing import Any, Self

import keras
from keras import ops

from hornwork.layers.parts.cache import Cache
from hornwork.ops import checks
from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.attention import Attention, attend, attend_densely
from hornwork.ops.kernels.dropout import PairDropout
from hornwork.ops.labels import nan_unless
from hornwork.ops.types import Index, Shape, Tensor

_SHARED = ("key", "value")  # The kernels that several heads may share.


class SelfAttending(keras.Layer):
    """An abstract layer that rejects the `MultiHeadAttention`-style call `layer(x, x)`."""

    _is_loaded = False

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if len(arguments) > 1 and arguments[0] is arguments[1]:
            message = (
                f"{type(self).__name__} is self-attention, so pass `x` only once. Unlike in "
                "MultiHeadAttention, the second argument is not the values. Used as memory, it "
                "would leak future tokens to a causal layer."
            )
            if not self._is_loaded:
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)  # A stored model must still open.
        return super().__call__(*arguments, **options)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layer = super().from_config(config)
        layer._is_loaded = True
        return layer


class MultiHead(SelfAttending):
    """An abstract attention layer."""

    def __init__(
        self,
        num_heads: int,
        head_dim: int,
        causal: bool,
        dropout: float,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        # Autocasting would round ids that come as floats, so each layer casts its own inputs.
        super().__init__(**{**kwargs, "autocast": False})
        self.num_heads = self.num_key_value_heads = checks.integer("num_heads", num_heads)
        self.head_dim = checks.integer("head_dim", head_dim)
        self.causal = checks.boolean("causal", causal)
        self.dropout = checks.number("dropout", dropout, at_least=0, below=1)
        self.seed = seed
        self._seeds = keras.random.SeedGenerator(seed) if self.dropout else None
        self.supports_masking = True

    def empty_cache(self, batch_size: Index, length: Index) -> Cache:
        """Return an empty cache for `length` tokens. Each of its arrays has the batch first."""
        shape = (batch_size, self.num_key_value_heads, length, self.head_dim)
        keys, values = (ops.zeros(shape, self.compute_dtype) for _ in range(2))
        return keys, values, ops.zeros((batch_size, length), "int32")

    def _add_kernel(self, name: str, width: int, is_output: bool = False) -> keras.Variable:
        heads = (self.num_key_value_heads if name in _SHARED else self.num_heads, self.head_dim)
        # Glorot's limit for the matrix; Keras would take three axes for a convolution's.
        limit = (6 / (width + heads[0] * self.head_dim)) ** 0.5
        return self.add_weight(
            (*heads, width) if is_output else (width, *heads),
            keras.initializers.RandomUniform(-limit, limit),
            name=f"{name}_kernel",
        )

    def _add_bias(self, name: str) -> keras.Variable:
        return self.add_weight((self.num_heads, self.head_dim), "zeros", name=f"{name}_bias")

    def _cast(self, x: Tensor) -> Tensor:
        return ops.cast(x, self.compute_dtype)

    def _project(self, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
        """Project (batch, length, width) to (batch, heads, length, depth)."""
        batch, length, width = ops.shape(x)
        flat = ops.matmul(self._cast(x), ops.reshape(self._cast(kernel), (width, -1)))
        heads = ops.reshape(flat, (batch, length, *kernel.shape[1:]))
        return ops.transpose(heads if bias is None else heads + self._cast(bias), (0, 2, 1, 3))

    def _attend(
        self,
        attention: Attention,
        attention_mask: Tensor | None,
        is_present: Tensor | None,
        training: bool,
        with_weights: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output after `output_kernel`, and the attention weights if requested."""
        queries, keys = attention.queries[0], attention.keys[0].table
        masks = attention.masks + _masks(attention_mask, is_present, queries, keys)
        attention = attention._replace(masks=masks)
        if training and self._seeds is not None:
            dropout = PairDropout.draw(self.dropout, attention.shape, self._seeds)
            attention = attention._replace(dropout=dropout)
        heads, weights = attend_densely(attention) if with_weights else (attend(attention), None)
        if attention_mask is not None and keras.backend.is_float_dtype(attention_mask.dtype):
            # An additive mask or a bias would otherwise be silently misread.
            is_binary = ops.equal(attention_mask, 0) | ops.equal(attention_mask, 1)
            heads = nan_unless(ops.all(is_binary), heads)
        batch, _, length, _ = attention.shape
        depth = self.num_heads * self.head_dim
        flat = ops.reshape(ops.transpose(self._cast(heads), (0, 2, 1, 3)), (batch, length, depth))
        return ops.matmul(flat, ops.reshape(self._cast(self.output_kernel), (depth, -1))), weights

    def _output_spec(
        self, x: Tensor, keys: int | None, cache: Cache | None, with_weights: bool
    ) -> Any:
        if cache is not None:
            keys = cache[0].shape[2]
            cache = tuple(keras.KerasTensor(part.shape, part.dtype) for part in cache)
        weights = keras.KerasTensor((x.shape[0], self.num_heads, x.shape[1], keys), "float32")
        output = keras.KerasTensor(x.shape, self.compute_dtype)
        return results(output, weights if with_weights else None, cache)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_heads": self.num_heads,
            "head_dim": self.head_dim,
            "causal": self.causal,
            "dropout": self.dropout,
            "seed": self.seed,
        }


def sequence_width(name: str, shape: Shape) -> int:
    checks.shape(name, shape, (None, None, None))
    return checks.integer(f"{name}.shape[-1]", shape[-1])


def results(output: Tensor, *extras: Any) -> Any:
    """Return the output alone, or in a tuple with the extras that are not None."""
    given = [extra for extra in extras if extra is not None]
    return (output, *given) if given else output


def without_padding(x: Tensor, is_present: Tensor | None) -> Tensor:
    """Zero the padded tokens, because a zero attention weight would not stop a NaN in one."""
    return x if is_present is None else tiles.masked(x, ops.cast(is_present, "bool")[..., None])


def all_present(x: Tensor, is_present: Tensor | None) -> Tensor:
    return (
        ops.ones(ops.shape(x)[:2], "bool") if is_present is None else ops.cast(is_present, "bool")
    )


def _masks(
    attention_mask: Tensor | None, is_present: Tensor | None, queries: Tensor, keys: Tensor
) -> tuple[Tensor, ...]:
    """Return the caller's mask and the keys' padding mask in the kernel's shape."""
    masks = [] if is_present is None else [ops.cast(is_present, "bool")[:, None, None]]
    if attention_mask is None:
        return tuple(masks)
    full = (*queries.shape[:3], keys.shape[2])
    if len(attention_mask.shape) == 3:
        full = full[:1] + full[2:]
    elif len(attention_mask.shape) != 4:
        checks.refuse(
            "attention_mask.shape",
            "(batch, [heads,] queries, keys), where any axis may be 1",
            tuple(attention_mask.shape),
        )
    expected = [1 if size == 1 else n for size, n in zip(attention_mask.shape, full, strict=True)]
    checks.shape("attention_mask", attention_mask.shape, expected)
    is_bool = keras.backend.standardize_dtype(attention_mask.dtype) == "bool"
    allowed = attention_mask if is_bool else attention_mask > 0
    return (*masks, allowed[:, None] if len(full) == 3 else allowed)

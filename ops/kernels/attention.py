"""Softmax attention, by the path that suits its size and its device."""

import keras

from hornwork.ops import sharding
from hornwork.ops.kernels import fused, sizes
from hornwork.ops.kernels.dense_attention import attend_in_strips, output_and_weights
from hornwork.ops.kernels.scores import Attention
from hornwork.ops.kernels.tiled_attention import attend_in_tiles
from hornwork.ops.types import Tensor

_HALVES = ("float16", "bfloat16")


def attend(attention: Attention) -> Tensor:
    """Return the float32 output (batch, heads, queries, depth)."""
    if sizes.few_pairs(*attention.shape[2:]) or _is_decoding(attention):
        return attend_densely(attention)[0]
    kernel = fused.kernel_for(attention) or _attend_portably
    return sharding.per_device(kernel, (attention,), (attention.subscripts,), "bh")


def _is_decoding(attention: Attention) -> bool:
    """Return whether there is one query.

    Its scores are smaller than the keys, so tiling would save nothing.
    """
    return isinstance(queries := attention.shape[2], int) and queries == 1


def attend_densely(attention: Attention) -> tuple[Tensor, Tensor]:
    """Return the output, and the weights (batch, heads, queries, keys) before dropout."""
    subscripts = (attention.subscripts,)
    return sharding.per_device(output_and_weights, (attention,), subscripts, ("bh", "bh"))


def _attend_portably(attention: Attention) -> Tensor:
    is_half = keras.backend.standardize_dtype(attention.values[0].table.dtype) in _HALVES
    strips = sizes.attention_strips(attention.shape, 2 if is_half else 4, len(attention.keys))
    return attend_in_tiles(attention) if strips is None else attend_in_strips(attention, strips)

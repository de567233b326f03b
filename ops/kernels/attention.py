"""Softmax attention, by the path that suits its size and its device."""

import functools
from collections.abc import Callable

import keras

from hornwork.ops import sharding
from hornwork.ops.kernels import fused, sizes
from hornwork.ops.kernels.dense_attention import attend_in_strips, output_and_weights
from hornwork.ops.kernels.pairs import ByDistance, ByKey
from hornwork.ops.kernels.scores import Attention
from hornwork.ops.kernels.tiled_attention import attend_in_tiles, attend_on_chip
from hornwork.ops.kernels.triton import trial
from hornwork.ops.nests import TensorSlots
from hornwork.ops.types import Tensor

_HALVES = ("float16", "bfloat16")
_DEEPEST_ON_CHIP = 128


def attend(attention: Attention) -> Tensor:
    """Return the float32 output (batch, heads, queries, depth)."""
    if sizes.few_pairs(*attention.shape[2:]) or _is_decoding(attention):
        return attend_densely(attention)[0]
    vendors = fused.kernel_for(attention)
    kernel = vendors or _attend_portably
    if _suits_triton(attention) and not (vendors and attention.is_plain):
        kernel = functools.partial(_by_the_faster, kernel)
    return sharding.per_device(kernel, (attention,), (attention.subscripts,), "bh")


def _suits_triton(attention: Attention) -> bool:
    match attention.keys, attention.values:
        case (((ByKey(),) | (ByKey(), ByDistance())), (ByKey(),)):
            depths = [x.shape[-1] for x in attention.queries]
            return max(depths) <= _DEEPEST_ON_CHIP and 1 < depths[0] == attention.output_depth
    return False


def _by_the_faster(rival: Callable, attention: Attention) -> Tensor:
    return trial.faster_of(attend_on_chip, rival, attention, _sample)(attention)


def _sample(attention: Attention) -> Attention:
    """Return random values of the same shapes. A cache's position is put at its end."""
    slots, (*_, queries, keys) = TensorSlots(attention), attention.shape
    tensors = enumerate(slots.read(attention))
    return slots.fill([trial.random_like(x, n) if x.shape else keys - queries for n, x in tensors])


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

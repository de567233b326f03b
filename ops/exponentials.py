"""A step of a running log-sum-exp (Milakov and Gimelshein, 2018), in plain operations."""

from collections.abc import Callable

from keras import ops

from hornwork.ops.types import Tensor


def add_in_two_passes(
    peak: Tensor, total: Tensor, x: Tensor, axis: int, exp: Callable
) -> tuple[Tensor, Tensor]:
    """Return the new maximum, and the new sum of exp(· − maximum). `x` may be overwritten."""
    new_peak = ops.maximum(peak, ops.max(x, axis=axis))
    x -= ops.expand_dims(new_peak, axis)
    return new_peak, total * ops.exp(peak - new_peak) + ops.sum(exp(x), axis=axis)

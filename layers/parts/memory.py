"""Segment memory whose rows end in padding, which must not count as distance."""

from keras import ops

from hornwork.ops.types import Index, Tensor


def trailing_padding(is_present: Tensor) -> Tensor:
    """Return how many slots (batch, 1) come after each row's last real token."""
    slots = ops.shape(is_present)[1]
    ends = ops.where(is_present, ops.arange(1, slots + 1, dtype="int32"), 0)
    return slots - ops.max(ops.pad(ends, [(0, 0), (1, 0)]), axis=1, keepdims=True)


def roll(x: Tensor, shifts: Tensor, slots: Index, axis: int) -> Tensor:
    """Roll the first `slots` places along `axis`, by each row's own shift (batch, 1)."""
    places = ops.arange(ops.shape(x)[axis], dtype="int32")
    sources = ops.where(places < slots, ops.mod(places - shifts, ops.maximum(slots, 1)), places)
    rank = len(x.shape)
    by_axis = [slice(None) if n in (0, axis % rank) else None for n in range(rank)]
    return ops.take_along_axis(x, sources[tuple(by_axis)], axis)

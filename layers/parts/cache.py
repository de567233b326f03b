"""The attention layers' cache of keys and values, which keeps each token's position."""

from typing import NamedTuple, TypeAlias

from keras import ops

from hornwork.ops import checks
from hornwork.ops.labels import nan_unless
from hornwork.ops.types import Index, Tensor

# Keys and values (batch, heads, slots, depth), and each slot's position in its row's sequence
# (batch, slots). Positions start at 1, and 0 marks a slot that is empty or holds padding.
Cache: TypeAlias = tuple[Tensor, Tensor, Tensor]


class NewTokens(NamedTuple):
    """Where a call's tokens go in the cache.

    Attributes:
        start: the first token's slot: one for all rows, or (batch,).
        fits: whether `start` is the index that was asked for.
        slots: (batch, tokens).
        positions: (batch, tokens). They follow the row's last real token, so that padding after a
            prompt does not count as distance.
    """

    start: Index
    fits: Tensor
    slots: Tensor
    positions: Tensor

    @property
    def causal_offset(self) -> Index:
        """Return the largest start. If the rows' starts differ, `causal_masks` hides the rest."""
        return ops.max(self.start) if self.is_by_row else self.start

    @property
    def is_by_row(self) -> bool:
        return not isinstance(self.start, int) and len(self.start.shape) == 1

    def causal_masks(self, cache: Cache) -> tuple[Tensor, ...]:
        return (_all_slots(cache) <= self.slots[:, None, :, None],) if self.is_by_row else ()


def _all_slots(cache: Cache) -> Tensor:
    return ops.arange(ops.shape(cache[2])[1], dtype="int32")


def place(cache: Cache, index: Index, count: Index) -> NewTokens:
    """Return the slots and positions of `count` tokens written from slot `index`."""
    batch, room = ops.shape(cache[2])
    if all(isinstance(x, int) for x in (index, room, count)) and not 0 <= index <= room - count:
        expected = f"from 0 to {room - count}, to fit {count} tokens in a cache of {room}"
        checks.refuse("cache_update_index", expected, index)
    asked = ops.cast(ops.convert_to_tensor(index), "int32")
    if len(asked.shape):
        checks.shape("cache_update_index", asked.shape, cache[2].shape[:1])
    start = ops.clip(asked, 0, room - count)
    firsts, steps = ops.broadcast_to(start, (batch,))[:, None], ops.arange(count, dtype="int32")
    last = ops.max(ops.where(_all_slots(cache) < firsts, cache[2], 0), axis=1, keepdims=True)
    is_start = isinstance(index, int) and index == 0
    return NewTokens(
        0 if is_start else start, ops.equal(start, asked), firsts + steps, last + 1 + steps
    )


def write(cache: Cache, new: NewTokens, keys: Tensor, values: Tensor, is_present: Tensor) -> Cache:
    """Write the new tokens to the cache, and clear the slots after them."""
    # Compiled code cannot raise, and XLA would silently shift a write that does not fit.
    values = nan_unless(ops.reshape(new.fits, (-1, 1, 1, 1)), values)
    positions = ops.where(is_present, new.positions, 0)
    positions = _write_slots(cache[2][:, None, :, None], new, positions[:, None, :, None])
    return (
        _write_slots(cache[0], new, keys),
        _write_slots(cache[1], new, values),
        ops.where(_all_slots(cache) <= new.slots[:, -1:], positions[:, 0, :, 0], 0),
    )


def _write_slots(whole: Tensor, new: NewTokens, update: Tensor) -> Tensor:
    if not new.is_by_row:
        return ops.slice_update(whole, [0, 0, new.start, 0], update)
    batch, heads, count, depth = ops.shape(update)
    axes = (
        ops.arange(batch, dtype="int32")[:, None, None],
        ops.arange(heads, dtype="int32")[:, None],
        new.slots[:, None],
    )
    indices = ops.stack([ops.broadcast_to(x, (batch, heads, count)) for x in axes], axis=-1)
    return ops.scatter_update(
        whole, ops.reshape(indices, (-1, 3)), ops.reshape(update, (-1, depth))
    )

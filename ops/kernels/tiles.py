"""An axis cut into tiles of one size, as compiled loops need."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Index, Tensor

# The maximum of no scores. Unlike -inf, it can be subtracted from -inf.
LOWEST = -1e30


def smaller(a: Index, b: Index) -> Index:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else ops.minimum(a, b)


def larger(a: Index, b: Index) -> Index:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else ops.maximum(a, b)


class Tile(NamedTuple):
    """Positions `start` to `start + size`. Those before `first_new` were in the last tile too."""

    start: Index
    size: Index
    first_new: Index | None = None

    def positions(self) -> Tensor:
        return ops.arange(self.size, dtype="int32") + self.start

    def is_new(self) -> Tensor | None:
        return None if self.first_new is None else self.positions() >= self.first_new

    def shifted(self, by: Index) -> "Tile":
        first_new = None if self.first_new is None else self.first_new + by
        return Tile(self.start + by, self.size, first_new)


class Tiling:
    """Equal tiles of at most `limit` positions that cover `length`.

    Padding would copy the array, so the last tile steps back to overlap the one before it. In an
    eager loop it is shorter instead. The size is rounded up to a `multiple`, if `limit` is one.
    """

    def __init__(self, length: Index, limit: Index, multiple: int = 1) -> None:
        self.length = length
        self.count = (length + limit - 1) // limit
        self.size = (length + self.count - 1) // larger(self.count, 1)
        if multiple > 1:
            self.size = smaller(smaller(self.size + -self.size % multiple, limit), length)

    def tile(self, index: Index) -> Tile:
        start = index * self.size
        if isinstance(self.size, int) and self.count * self.size == self.length:
            return Tile(start, self.size)
        if isinstance(start, int):
            return Tile(start, min(self.size, self.length - start))
        return Tile(smaller(start, self.length - self.size), self.size, first_new=start)

    def tile_from_the_end(self, index: Index) -> Tile:
        """Return tiles in reverse, so that the last tile's overlap is overwritten by its owner."""
        return self.tile(self.count - 1 - index)


Window = Mapping[int, Tile]


def _corner(rank: int, window: Window) -> list[Index]:
    return [window[axis].start if axis in window else 0 for axis in range(rank)]


def read(x: Tensor, window: Window) -> Tensor:
    """Cut `x` to a tile on each axis that `window` names."""
    if all(isinstance(t.size, int) and t.size == x.shape[axis] for axis, t in window.items()):
        return x
    shape = [window[axis].size if axis in window else n for axis, n in enumerate(ops.shape(x))]
    return native.read(x, _corner(len(shape), window), shape)


def add(total: Tensor, window: Window, update: Tensor) -> Tensor:
    """Add `update` to the part of `total` that `read` would give. `total` may be overwritten."""
    return native.add_at(total, _corner(len(total.shape), window), update)


def write(total: Tensor, window: Window, update: Tensor) -> Tensor:
    """Replace that part of `total`. Unlike `add`, this does not need to read it."""
    return native.write_at(total, _corner(len(total.shape), window), update)


def all_of(*masks: Tensor | None) -> Tensor | None:
    """Combine masks, where None allows everything."""
    combined = None
    for mask in masks:
        if mask is not None:
            combined = mask if combined is None else ops.logical_and(combined, mask)
    return combined


def masked(x: Tensor, mask: Tensor | None, fill: float = 0.0) -> Tensor:
    return x if mask is None else ops.where(mask, x, fill)

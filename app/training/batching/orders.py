"""The orders in which an epoch can visit the examples."""

import dataclasses

import numpy as np

# Sorting more batches together saves padding, and makes each batch less random.
_BATCHES_SORTED_TOGETHER = 50


class Order:
    """Which examples share a batch: a new shuffle for each epoch, or a subclass's own `rows`.

    A subclass sets `has_fixed_shapes` to False if its batches are padded to different lengths.
    """

    has_fixed_shapes = True

    def rows(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """The examples (steps, size) of an epoch, less those that fill no batch."""
        return rng.permutation(count)[: count - count % size].reshape(-1, size)


class Padded(Order):
    """A shuffle whose batches differ in shape."""

    has_fixed_shapes = False


@dataclasses.dataclass(frozen=True)
class ByLength(Padded):
    """Batches of examples of like length, in a random order. Rows past `lengths` wrap round."""

    lengths: np.ndarray

    def rows(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        rows = super().rows(count, size, rng).ravel()
        groups = np.arange(len(rows)) // (size * _BATCHES_SORTED_TOGETHER)
        rows = rows[np.lexsort((self.lengths[rows % len(self.lengths)], groups))]
        return rng.permutation(rows.reshape(-1, size))


class Streams(Order):
    """Each row of a batch goes on with the example after the one that it had a step before."""

    def rows(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        starts = rng.integers(count) + np.arange(size) * (count // size)
        return (starts + np.arange(count // size)[:, None]) % count

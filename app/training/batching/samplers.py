"""The orders in which an epoch can visit the examples."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from hornwork.ops import checks

# Sorting more batches together saves padding, and makes each batch less random.
_BATCHES_SORTED_TOGETHER = 50


class BatchSampler:
    """Chooses each batch's examples. It reshuffles every epoch unless `rows` is overridden.

    A subclass sets `has_fixed_shapes` to False if its batches are padded to different lengths.
    """

    has_fixed_shapes = True

    def rows(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return an epoch's example indices (steps, size), dropping the last partial batch."""
        return rng.permutation(count)[: count - count % size].reshape(-1, size)


class Padded(BatchSampler):
    """A shuffle whose batches differ in shape."""

    has_fixed_shapes = False


@dataclasses.dataclass(frozen=True)
class ByLength(Padded):
    """Batches of examples of similar length, in random order. Indices past `lengths` wrap."""

    lengths: np.ndarray

    def rows(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        rows = super().rows(count, size, rng).ravel()
        groups = np.arange(len(rows)) // (size * _BATCHES_SORTED_TOGETHER)
        rows = rows[np.lexsort((self.lengths[rows % len(self.lengths)], groups))]
        return rng.permutation(rows.reshape(-1, size))


class Streams(BatchSampler):
    """Each row of a batch continues with the example after the one it had in the previous step."""

    def rows(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        starts = rng.integers(count) + np.arange(size) * (count // size)
        return (starts + np.arange(count // size)[:, None]) % count


@dataclasses.dataclass(frozen=True)
class ByIdentity(BatchSampler):
    """Batches of whole groups, each of `per_identity` examples of one identity."""

    labels: np.ndarray
    per_identity: int

    def rows(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        batches = identity_batches(self.labels, size // self.per_identity, self.per_identity, rng)
        return np.stack(list(itertools.islice(batches, count // size)))


def identity_batches(
    labels: ArrayLike, identities: int, per_identity: int, seed: int | np.random.Generator = 0
) -> Iterator[np.ndarray]:
    """Yield endless index batches of P identities × K examples (Hermans, Beyer and Leibe, 2017).

    Identities, and each identity's examples, are drawn without replacement and reshuffled when
    they run out. An identity with fewer than K examples repeats some.

    Args:
        labels: each example's identity, with shape (examples,) and any dtype.
        identities: P, the number of identities in a batch.
        per_identity: K, the number of examples of each identity.
        seed: seeds the shuffles.
    """
    checks.shape("labels", np.shape(labels), (None,))
    _, ids, sizes = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
    if checks.integer("identities", identities) > len(sizes):
        checks.refuse("identities", f"at most the {len(sizes)} that `labels` has", identities)
    size, rng = checks.integer("per_identity", per_identity), np.random.default_rng(seed)
    members = np.split(np.argsort(ids, kind="stable"), np.cumsum(sizes)[:-1])
    groups = functools.cache(lambda identity: _shuffled_groups(members[identity], size, rng))
    return (
        np.concatenate([next(groups(identity)) for identity in chosen.tolist()])
        for chosen in _shuffled_groups(np.arange(len(sizes)), identities, rng)
    )


def _shuffled_groups(
    items: np.ndarray, size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield groups of `size` items from repeated shuffles, dropping each shuffle's remainder."""
    while True:
        yield from np.resize(rng.permutation(items), (max(len(items) // size, 1), size))

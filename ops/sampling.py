"""Negative classes for a step, as in Partial FC (An et al., 2022)."""

from typing import NamedTuple

import keras
from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.types import Tensor


class ClassSample(NamedTuple):
    classes: Tensor  # Their number is fixed, so some may be spare. The others are distinct.
    used: Tensor  # How many of them, from the first, are in the sample.
    labels: Tensor  # Each label's index in `classes`.


def sample_classes(
    labels: Tensor, num_classes: int, budget: int, seed: keras.random.SeedGenerator
) -> ClassSample:
    """Keep every label's class, and fill what is left of `budget` uniformly with others."""
    zeros = ops.zeros((num_classes,), "int32")
    # Replicas share their seeds, so with the same labels they draw the same sample.
    marks = ops.scatter_update(zeros, labels[:, None], ops.ones_like(labels))
    is_label, batch = native.replica_sum(marks) > 0, ops.shape(labels)[0] * native.replica()[1]
    priority = ops.where(is_label, 2.0, keras.random.uniform((num_classes,), 0, 1, "float32", seed))
    slots = tiles.smaller(tiles.larger(budget, batch), num_classes)
    classes = ops.cast(ops.top_k(priority, slots)[1], "int32")
    indices = ops.scatter_update(zeros, classes[:, None], ops.arange(slots, dtype="int32"))
    used = ops.maximum(ops.sum(ops.cast(is_label, "int32")), budget)
    return ClassSample(classes, used, ops.take(indices, labels))


def sample_by_strata(
    labels: Tensor, num_classes: int, budget: int, seed: keras.random.SeedGenerator
) -> ClassSample:
    """As `sample_classes`, at a cost that does not grow with the classes.

    Each class is still equally likely, but neighbouring ids seldom come together. Spare slots
    repeat the first class.
    """
    ordered = ops.sort(native.replica_concatenate(labels))
    batch = ops.shape(ordered)[0]
    is_first = ops.not_equal(ordered, ops.pad(ordered, [(1, 0)], constant_values=-1)[:-1])
    kept = ops.sum(ops.cast(is_first, "int32"))
    distinct = ops.sort(ops.where(is_first, ordered, num_classes))

    ranks = _stratified(budget, budget - kept, num_classes - kept, seed)
    others_below = ops.where(
        distinct < num_classes, distinct - ops.arange(batch, dtype="int32"), num_classes
    )
    others = ranks + _indices(others_below, ranks, side="right")

    slots = ops.arange(tiles.smaller(tiles.larger(budget, batch), num_classes), dtype="int32")
    used = ops.maximum(kept, budget)
    sources = ops.where(slots < kept, slots, ops.where(slots < used, slots - kept + batch, 0))
    classes = ops.take(ops.concatenate([distinct, others]), sources)
    return ClassSample(classes, used, _indices(distinct, labels, side="left"))


def _indices(ordered: Tensor, values: Tensor, side: str) -> Tensor:
    return ops.cast(ops.searchsorted(ordered, values, side), "int32")


def _stratified(size: int, count: Tensor, high: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
    """`size` numbers, whose first `count` are distinct, below `high`, and each equally likely.

    There is one from each of `count` runs of nearly equal length, which start at a random place.
    """
    count, high = ops.maximum(count, 1), ops.maximum(high, 1)
    draws = keras.random.randint((size + 1,), 0, 2**31 - 1, seed=seed)
    runs = ops.minimum(ops.arange(size, dtype="int32"), count - 1)
    length, longer_runs = high // count, high % count
    starts = runs * length + ops.minimum(runs, longer_runs)
    lengths = length + ops.cast(runs < longer_runs, "int32")
    return (starts + draws[1:] % lengths + draws[0] % high) % high

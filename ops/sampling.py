"""Negative classes for a step, as in Partial FC (An et al., 2022)."""

import math
from typing import NamedTuple

import keras
from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.types import Index, Tensor


class ClassSample(NamedTuple):
    """A step's classes. On a JAX mesh, each device has a run of `classes` and an entry of `used`.

    Attributes:
        classes: indices into the device's own classes. Their number is fixed, so some may be
            unused. The used ones are distinct.
        used: how many leading entries of `classes` are in the sample.
        labels: each label's index in `classes`.
    """

    classes: Tensor
    used: Tensor
    labels: Tensor


def sample_classes(
    labels: Tensor,
    num_classes: int,
    budget: int,
    seed: keras.random.SeedGenerator,
    per_device: int | None = None,
) -> ClassSample:
    """Keep every label's class, and fill what is left of `budget` with others.

    Each other class is equally likely, though neighboring ids seldom come together. The cost does
    not grow with the classes, and the sample is the same on any number of devices. On a JAX mesh,
    each device holds `per_device` classes.
    """
    # Replicas share their seeds, so with the same labels they draw the same sample.
    draws = keras.random.randint((budget + 1,), 0, 2**31 - 1, seed=seed)
    if (devices := sharding.device_count()) == 1:
        return _sample(labels, num_classes, draws)
    each = per_device or -(-num_classes // devices)
    slots = slots_per_device(num_classes, budget, len(labels), each)

    def local_batch(labels: Tensor, draws: Tensor, device: Tensor) -> ClassSample:
        return _share_of(_sample(labels, num_classes, draws), device[0], each, slots)

    arguments = labels, draws, ops.arange(devices, dtype="int32")
    shares = sharding.per_device(local_batch, arguments, ("", "", "c"), ClassSample("c", "c", "c"))
    return shares._replace(labels=ops.sum(shares.labels, axis=0))


def slots_per_device(num_classes: int, budget: int, batch: int, per_device: int) -> int:
    """Return the most classes of a sample that can be among one device's `per_device`."""
    rate = budget / num_classes
    # A stratum may be cut at each end of the device's classes, and float32 shifts strata a little.
    slack = 3 + budget // 2**20
    return min(math.ceil(per_device * rate + batch * (1 - rate)) + slack, per_device)


def _share_of(sample: ClassSample, device: Index, each: int, slots: int) -> ClassSample:
    """Return one device's part of a sample. Labels (1, batch) of other devices' classes are 0."""
    own_ids = sample.classes - device * each
    is_used = ops.arange(len(own_ids), dtype="int32") < sample.used
    is_own = is_used & (own_ids >= 0) & (own_ids < each)
    counts, places = ops.cumsum(ops.cast(is_own, "int32")), ops.arange(slots, dtype="int32")
    sources = _indices(counts, ops.where(places < counts[-1], places, 0), side="right")
    classes = ops.clip(own_ids[ops.minimum(sources, len(own_ids) - 1)], 0, each - 1)
    labels = ops.where(is_own[sample.labels], device * slots + counts[sample.labels] - 1, 0)
    return ClassSample(classes, counts[-1:], labels[None])


def _sample(labels: Tensor, num_classes: int, draws: Tensor) -> ClassSample:
    """Return the labels' classes in order, then negatives. Unused slots repeat the first class."""
    ordered, budget = ops.sort(native.replica_concatenate(labels)), draws.shape[0] - 1
    batch = ops.shape(ordered)[0]
    is_first = ops.not_equal(ordered, ops.pad(ordered, [(1, 0)], constant_values=-1)[:-1])
    kept = ops.sum(ops.cast(is_first, "int32"))
    distinct = ops.sort(ops.where(is_first, ordered, num_classes))

    ranks = _stratified(draws, budget - kept, num_classes - kept)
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


def _stratified(draws: Tensor, count: Tensor, high: Tensor) -> Tensor:
    """Return `len(draws)` − 1 numbers, of which the first `count` are distinct and below `high`.

    There is one from each of `count` strata, which start at a random place, so all numbers are
    equally likely. The longer strata are spread evenly, so that each device gets its fair share.
    """
    count, high = ops.maximum(count, 1), ops.maximum(high, 1)
    length, longer = high // count, high % count
    share = ops.cast(longer, "float32") / ops.cast(count, "float32")

    def start_of(strata: Tensor) -> Tensor:
        extra = ops.minimum(ops.cast(ops.cast(strata, "float32") * share, "int32"), longer)
        return ops.where(strata < count, strata * length + extra, high)

    strata = ops.minimum(ops.arange(draws.shape[0] - 1, dtype="int32"), count - 1)
    starts = start_of(strata)
    lengths = ops.maximum(start_of(strata + 1) - starts, 1)
    return (starts + draws[1:] % lengths + draws[0] % high) % high

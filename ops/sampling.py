"""Negative classes for a step, as in Partial FC (An et al., 2022)."""

from typing import NamedTuple

import keras
from keras import ops

from hornwork.ops import tiles
from hornwork.ops.backends import native
from hornwork.ops.types import Tensor


class ClassSample(NamedTuple):
    classes: Tensor  # Distinct ids. Their number is fixed, so some may be spare.
    used: Tensor  # How many of them, from the first, are in the sample.
    labels: Tensor  # Each label's place in `classes`.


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
    places = ops.scatter_update(zeros, classes[:, None], ops.arange(slots, dtype="int32"))
    used = ops.maximum(ops.sum(ops.cast(is_label, "int32")), budget)
    return ClassSample(classes, used, ops.take(places, labels))

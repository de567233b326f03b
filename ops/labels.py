"""Class ids as users give them."""

import math
from collections.abc import Sequence

from keras import ops

from hornwork.ops import checks
from hornwork.ops.types import Index, Tensor


def without_last_axis(x: Tensor, rank: int) -> Tensor:
    """Return `x` as a tensor, squeezing a last axis of size 1 if `x` has rank `rank` + 1."""
    x = ops.convert_to_tensor(x)
    return ops.squeeze(x, axis=-1) if len(x.shape) == rank + 1 and x.shape[-1] == 1 else x


def class_ids(
    labels: Tensor, shape: Sequence[int | None], classes: Index, name: str = "labels"
) -> tuple[Tensor, Tensor]:
    """Return int32 ids of `shape` that are safe to index with, and which of them were valid.

    A last axis of size 1 is dropped. A valid id is a whole number from 0 to `classes` − 1.
    """
    labels = without_last_axis(labels, len(shape))
    checks.shape(name, labels.shape, shape)
    given = ops.cast(labels, "int32")
    ids = ops.clip(given, 0, classes - 1)
    is_valid = ops.equal(ids, given)
    if given.dtype != labels.dtype:
        is_valid = is_valid & ops.equal(ops.cast(given, labels.dtype), labels)
    return ids, is_valid


def nan_unless(is_valid: Tensor, values: Tensor) -> Tensor:
    """Return NaN where not `is_valid`.

    Compiled code cannot raise, and a plausible loss for a bad label would go unnoticed.
    """
    return ops.where(is_valid, values, math.nan)

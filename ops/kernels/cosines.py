"""Cosines between embeddings and class centers, and a softmax's sums over them.

Centers are (classes · sub_centers, width). A class's cosine is the largest among its rows.
"""

import math
from typing import NamedTuple

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels.tiles import LOWEST
from hornwork.ops.types import Tensor

SMALLEST_SQUARED_NORM = 1e-24


def inverse_norm(x: Tensor) -> Tensor:
    squared = ops.sum(x * x, axis=-1, keepdims=True)
    # A zero vector has no direction. Dividing it by an epsilon would overflow its gradient.
    return ops.rsqrt(ops.where(squared < SMALLEST_SQUARED_NORM, math.inf, squared))


def unit_length(x: Tensor) -> Tensor:
    """Scale rows to unit length, in float32. Zero rows stay zero and get no gradient."""
    x = ops.cast(x, "float32")
    return x * inverse_norm(x)


def best_of(cosines: Tensor, sub_centers: int) -> Tensor:
    """Return the maximum of each group of `sub_centers` along the last axis."""
    if sub_centers == 1:
        return cosines
    *leading, rows = ops.shape(cosines)
    return ops.max(ops.reshape(cosines, (*leading, rows // sub_centers, sub_centers)), axis=-1)


@native.in_policy_precision
def class_cosines(embeddings: Tensor, centers: Tensor, sub_centers: int) -> Tensor:
    """Return all cosines (..., classes), in float32."""
    cosines = ops.einsum("...d,cd->...c", unit_length(embeddings), unit_length(centers))
    return best_of(cosines, sub_centers)


def class_rows(classes: Tensor, sub_centers: int) -> Tensor:
    """Return the row indices (len(classes), sub_centers) of the centers of `classes`."""
    return classes[:, None] * sub_centers + ops.arange(sub_centers, dtype="int32")


class Negatives(NamedTuple):
    """What a softmax needs of the classes other than each example's own. Each is (batch,)."""

    log_sum_exp: Tensor  # Of scale · cosine.
    total: Tensor  # The sum of the cosines, for label smoothing.
    best: Tensor  # The largest cosine, for accuracy. It has no gradient.


def summarize(cosines: Tensor, is_negative: Tensor, scale: float) -> Negatives:
    negatives = ops.where(is_negative, cosines, -math.inf)
    best = ops.stop_gradient(ops.maximum(ops.max(negatives, axis=-1), LOWEST))
    total = ops.sum(ops.exp((negatives - best[..., None]) * scale), axis=-1)
    return Negatives(
        best * scale + ops.log(ops.maximum(total, 0.5)),  # At least 1, unless no class is negative.
        ops.sum(ops.where(is_negative, cosines, 0.0), axis=-1),
        best,
    )

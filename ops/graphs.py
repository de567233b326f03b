"""Sums over the edges of a graph, with no nodes × nodes array."""

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Index, Tensor


def neighbor_sums(
    x: Tensor, sources: Tensor, targets: Tensor, weights: Tensor, count: Index
) -> tuple[Tensor, Tensor]:
    """Return Σ weight · x[source] and Σ weight over the edges of each of `count` targets.

    x is (rows, width), and the others are (edges,) with valid ids. Both sums are float32, since
    half precision stops counting at 256 or 2,048.
    """
    weights = ops.cast(weights, "float32")[:, None]
    # A zero weight would not stop a NaN.
    rows = ops.where(ops.equal(weights, 0), 0.0, ops.take(ops.cast(x, "float32"), sources, axis=0))
    sums = native.segment_sum(rows * weights, targets, count)
    return sums, native.segment_sum(weights, targets, count)


def neighbor_mean(
    x: Tensor, sources: Tensor, targets: Tensor, weights: Tensor, count: Index
) -> Tensor:
    """Return the weighted mean from `neighbor_sums`, or 0 for a target with no edge."""
    sums, totals = neighbor_sums(x, sources, targets, weights, count)
    return sums / ops.where(ops.equal(totals, 0), 1.0, totals)

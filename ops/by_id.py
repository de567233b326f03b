"""Gathers and sums by ids (batch, queries, keys) that all heads share."""

import keras
from keras import ops

from hornwork.ops.types import Tensor


def gather(values: Tensor, ids: Tensor) -> Tensor:
    """result[b, h, i, j] = values[b, h, i, ids[b, i, j]]."""
    batch, heads, queries, count = ops.shape(values)
    if keras.backend.backend() == "torch":
        return values.gather(3, ids.long()[:, None].expand(-1, heads, -1, -1))
    firsts = ops.arange(batch * heads * queries, dtype="int32") * count
    indices = ops.reshape(firsts, (batch, heads, queries, 1)) + ids[:, None]
    return ops.take(ops.reshape(values, (-1,)), indices)


def total(weights: Tensor, ids: Tensor, count: int) -> Tensor:
    """result[b, h, i, r] = the sum of weights[b, h, i, j] over the j with ids[b, i, j] = r."""
    batch, heads, queries, _ = ops.shape(weights)
    if keras.backend.backend() == "torch":
        sums = weights.new_zeros((batch, heads, queries, count))
        return sums.scatter_add_(3, ids.long()[:, None].expand_as(weights), weights)
    # With the heads last, one scattered row serves them all.
    rows = ops.reshape(ops.transpose(weights, (0, 2, 3, 1)), (-1, heads))
    firsts = ops.reshape(ops.arange(batch * queries, dtype="int32") * count, (batch, queries, 1))
    sums = ops.segment_sum(rows, ops.reshape(firsts + ids, (-1,)), batch * queries * count)
    return ops.transpose(ops.reshape(sums, (batch, queries, count, heads)), (0, 3, 1, 2))

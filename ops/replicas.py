"""The global batch, for losses in which each example's term depends on the other examples."""

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Index, Tensor


def first_row(size: Index) -> Index:
    """Return the index in the global batch of the first of this replica's `size` rows."""
    return rows_before_and_after(size)[0]


def global_batch(x: Tensor) -> Tensor:
    """Return the rows of all replicas. Each row's gradient is summed over the replicas."""
    if native.replica()[1] == 1:
        return x
    size, *row = ops.shape(x)
    before, after = (ops.zeros((count, *row), x.dtype) for count in rows_before_and_after(size))
    return native.replica_sum(ops.concatenate([before, x, after]))


def global_sum(own: Tensor) -> Tensor:
    """Return the sum over all replicas, whose gradient is right once the replicas' are averaged."""
    if (replicas := native.replica()[1]) == 1:
        return own
    fixed = ops.stop_gradient(own)
    return native.replica_sum(fixed) + (own - fixed) * replicas


def rows_before_and_after(size: Index) -> tuple[Index, Index]:
    """Return how many rows of the global batch come before this replica's `size`, and after."""
    index, replicas = native.replica()
    if replicas == 1:
        return 0, 0
    if native.REPLICAS_SPLIT_EVENLY:
        return size * index, size * (replicas - 1 - index)
    sizes = native.replica_concatenate(ops.reshape(ops.convert_to_tensor(size, "int32"), (1,)))
    others = ops.arange(replicas, dtype="int32") - index
    return ops.sum(ops.where(others < 0, sizes, 0)), ops.sum(ops.where(others > 0, sizes, 0))

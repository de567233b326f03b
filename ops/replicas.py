"""The global batch, for losses in which each example's term depends on the other examples."""

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Index, Tensor


def first_row(size: Index) -> Index:
    """Return the index in the global batch of the first of this replica's `size` rows."""
    return _rows_before_and_after(size)[0]


def global_batch(x: Tensor) -> Tensor:
    """Return the rows of all replicas. Each row's gradient is summed over the replicas."""
    if native.replica()[1] == 1:
        return x
    size, *row = ops.shape(x)
    before, after = (ops.zeros((count, *row), x.dtype) for count in _rows_before_and_after(size))
    return native.replica_sum(ops.concatenate([before, x, after]))


def _rows_before_and_after(size: Index) -> tuple[Index, Index]:
    index, replicas = native.replica()
    if replicas == 1:
        return 0, 0
    sizes = native.replica_concatenate(ops.reshape(ops.convert_to_tensor(size, "int32"), (1,)))
    others = ops.arange(replicas, dtype="int32") - index
    return ops.sum(ops.where(others < 0, sizes, 0)), ops.sum(ops.where(others > 0, sizes, 0))

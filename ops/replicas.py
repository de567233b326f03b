"""The global batch, for losses in which each example's term depends on the other examples."""

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Tensor


def global_batch(x: Tensor) -> Tensor:
    """The rows of all replicas, which must be finite floats.

    If each replica gives the same loss of the result, the mean of their gradients is that loss's.
    """
    index, replicas = native.replica()
    if replicas == 1:
        return x
    fixed, size = ops.stop_gradient(x), ops.shape(x)[0]
    owners = native.replica_concatenate(ops.zeros((size,), "int32") + index)
    before, after = (ops.sum(ops.cast(x, "int32")) for x in (owners < index, owners > index))
    # Zeros that carry the gradient of this replica's rows, which no other replica adds to.
    own = (x - fixed) * replicas
    padding = [ops.zeros((n, *ops.shape(x)[1:]), x.dtype) for n in (before, after)]
    return native.replica_concatenate(fixed) + ops.concatenate([padding[0], own, padding[1]])

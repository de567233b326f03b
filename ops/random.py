"""Random draws that do not depend on how a batch is split between replicas."""

from collections.abc import Callable

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Index, Tensor


def own_rows(draw: Callable[[Index], Tensor], batch: Index) -> Tensor:
    """This replica's `batch` rows of `draw(global batch)`; replicas share their seeds."""
    index, replicas = native.replica()
    if replicas == 1:
        return draw(batch)
    return ops.take(
        draw(batch * replicas), ops.arange(batch, dtype="int32") + index * batch, axis=0
    )

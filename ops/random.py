"""Random draws that do not depend on how a batch is split between replicas."""

from collections.abc import Callable

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.replicas import rows_before_and_after
from hornwork.ops.types import Index, Tensor


def own_rows(draw: Callable[[Index], Tensor], batch: Index) -> Tensor:
    """Return this replica's `batch` rows of `draw(global batch)`. Replicas share their seeds."""
    if native.replica()[1] == 1:
        return draw(batch)
    before, after = rows_before_and_after(batch)
    return ops.take(draw(before + batch + after), ops.arange(batch, dtype="int32") + before, axis=0)

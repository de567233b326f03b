"""An einsum of two arrays as one batched matrix product, which may have a wider result."""

import math
from collections.abc import Callable

from keras import ops

from hornwork.ops.types import Tensor


def by_matmul(subscripts: str, a: Tensor, b: Tensor, matmul: Callable) -> Tensor:
    """Compute the einsum by `matmul` of (..., m, k) and (..., k, n), with `a` on the left."""
    of_a, of_b, of_result = subscripts.replace("->", ",").split(",")
    size = dict(zip(of_a + of_b, (*ops.shape(a), *ops.shape(b)), strict=True))
    shared = [axis for axis in of_a if axis in of_b and axis in of_result]
    summed = [axis for axis in of_a if axis not in of_result]
    rows = [axis for axis in of_a if axis not in of_b]
    columns = [axis for axis in of_b if axis not in of_a]

    def matrices(x: Tensor, axes: str, down: list[str], across: list[str]) -> Tensor:
        x = ops.transpose(x, [axes.index(axis) for axis in shared + down + across])
        sides = [math.prod(size[axis] for axis in side) for side in (down, across)]
        return ops.reshape(x, [size[axis] for axis in shared] + sides)

    result = matmul(matrices(a, of_a, rows, summed), matrices(b, of_b, summed, columns))
    axes = shared + rows + columns
    result = ops.reshape(result, [size[axis] for axis in axes])
    return ops.transpose(result, [axes.index(axis) for axis in of_result])

"""Variables whose rows are split over all devices of a JAX mesh, as class centers are.

JAX splits an axis only into equal parts, so such a variable may end in rows of padding. Its
optimizer state has the same layout. The padding is left out of all that is stored.
"""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import mesh
from hornwork.ops.types import Tensor

_BLOCK_BYTES = 2**25


class RowLayout(keras.distribution.TensorLayout):
    """Splits a matrix by its rows over the whole mesh. Those from `rows` on are padding."""

    def __init__(self, rows: int) -> None:
        distribution = keras.distribution.distribution()
        # Keras' own layouts can give an axis to only one of the mesh's axes.
        super().__init__((distribution.batch_dim_name, None), distribution.device_mesh)
        self.rows = rows
        self._sharding = mesh.row_sharding()

    @property
    def backend_layout(self) -> Any:
        return self._sharding


class SplitVariable(keras.Variable):
    """A variable with a `RowLayout`, which NumPy and `assign` see without its padding."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(SplitArray(self), dtype)

    def assign(self, value: Any) -> Tensor:
        return super().assign(with_padding(self, value))


def row_layout(variable: keras.Variable) -> RowLayout | None:
    """Return the layout of a split variable or of its optimizer state, and None for any other."""
    layout = getattr(variable, "_layout", None)  # Outside a scope, Keras has no public way to ask.
    return layout if isinstance(layout, RowLayout) else None


def stored_shape(variable: keras.Variable) -> tuple[int, ...]:
    """Return the variable's shape without padding, which is the same on any devices."""
    layout = row_layout(variable)
    return tuple(variable.shape) if layout is None else (layout.rows, *variable.shape[1:])


def with_padding(variable: keras.Variable, value: Any) -> Any:
    """Pad and shard a value that has the variable's stored shape. Return any other unchanged."""
    layout = row_layout(variable)
    if layout is None or np.shape(value) != stored_shape(variable):
        return value
    if isinstance(value, SplitArray):
        # A step cannot donate one buffer twice, so two variables must not share it.
        return value.padded if value.variable is variable else ops.copy(value.padded)
    if ops.is_tensor(value):
        padding = variable.shape[0] - layout.rows
        return ops.pad(value, [(0, padding), (0, 0)]) if padding else value
    return _place(variable, value)


def _place(variable: keras.Variable, value: Any) -> Tensor:
    value = np.asarray(value)

    def share(start: int, stop: int) -> np.ndarray:
        rows = value[start:stop].astype(variable.dtype, copy=False)
        return np.pad(rows, [(0, stop - start - len(rows)), (0, 0)])

    return mesh.from_row_shares(variable.shape, variable.value.sharding, share)


class SplitArray:
    """A split variable's present value, which stays on the devices until it is read.

    It is valid until the next training step. All processes must read it together.
    """

    def __init__(self, variable: keras.Variable) -> None:
        self.variable, self.padded, self.shape = variable, variable.value, stored_shape(variable)
        self.dtype = np.dtype(self.padded.dtype)

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the rows in order, some tens of megabytes at a time."""
        size = max(_BLOCK_BYTES // (self.shape[1] * self.dtype.itemsize), 1)
        return mesh.row_blocks(self.padded, self.shape[0], size)

    def is_finite(self) -> bool:
        return mesh.all_finite(self.padded)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole, start = np.empty(self.shape, dtype or self.dtype), 0
        for block in self.blocks():
            whole[start : start + len(block)] = block
            start += len(block)
        return whole


def store_without_padding(optimizer: keras.optimizers.Optimizer | None) -> None:
    """Make Keras' files hold the state of this optimizer, and of those inside it, unpadded."""
    while optimizer is not None and sharding.device_count() > 1:
        optimizer.save_own_variables = functools.partial(_save_state, optimizer)
        optimizer.load_own_variables = functools.partial(_load_state, optimizer)
        optimizer = getattr(optimizer, "inner_optimizer", None)


def _save_state(optimizer: keras.optimizers.Optimizer, store: Any) -> None:
    for index, variable in enumerate(optimizer.variables):
        store[str(index)] = np.asarray(SplitArray(variable) if row_layout(variable) else variable)


def _load_state(optimizer: keras.optimizers.Optimizer, store: Any) -> None:
    if len(store.keys()) == len(optimizer.variables):  # Keras warns of any other number.
        numbered = enumerate(optimizer.variables)
        store = {str(index): with_padding(x, store[str(index)]) for index, x in numbered}
    type(optimizer).load_own_variables(optimizer, store)

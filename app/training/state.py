"""Converts variables to and from arrays that do not depend on the backend or device count."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np

from hornwork.core.errors import UserError
from hornwork.ops.split_variables import SplitArray, row_layout, stored_shape, with_padding
from hornwork.training import devices
from hornwork.training.checkpoints import NamedArrays, Value
from hornwork.training.optimizer import exact_optimizers


def read(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return list(map(devices.current().read, variables))


def snapshot(variables: Sequence[keras.Variable]) -> list[Value]:
    """Read like `read`, but leave sharded variables on their devices, valid until the next step."""
    return [SplitArray(x) if row_layout(x) else devices.current().read(x) for x in variables]


def named_snapshot(variables: Mapping[str, keras.Variable]) -> NamedArrays:
    return NamedArrays(zip(variables, snapshot(list(variables.values())), strict=True))


def restore(variables: Mapping[str, keras.Variable], arrays: NamedArrays) -> None:
    """Assign each variable the checkpoint's value of the same name."""
    values = arrays.in_order(list(variables))
    for (name, variable), value in zip(variables.items(), values, strict=True):
        if stored_shape(variable) != value.shape:
            raise UserError(
                f"The checkpoint belongs to another model or optimizer: {name} has shape "
                f"{value.shape} in the checkpoint, and {stored_shape(variable)} in this model."
            )
    write(list(variables.values()), values)


def is_finite(value: Value) -> bool:
    return value.is_finite() if isinstance(value, SplitArray) else bool(np.isfinite(value).all())


def write(variables: Sequence[keras.Variable], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        if row_layout(variable):
            variable.assign(with_padding(variable, value))
        else:  # The dtype of seeds differs between backends.
            devices.current().write(variable, np.array(value, variable.dtype))


def evaluated_variables(model: keras.Model) -> list[keras.Variable]:
    """Return the model's weights, each replaced by its moving average if it has one."""
    averages = {
        id(weight): average
        for optimizer in exact_optimizers(model.optimizer)
        if int(optimizer.inner_optimizer.iterations.numpy())
        for weight, average in zip(optimizer.model_variables, optimizer.averages, strict=False)
    }
    return [averages.get(id(weight), weight) for weight in model.weights]


def use_evaluated_weights(model: keras.Model) -> None:
    write(model.weights, snapshot(evaluated_variables(model)))


@contextlib.contextmanager
def evaluating(model: keras.Model) -> Iterator[None]:
    """Temporarily give the model the values of its `evaluated_variables`."""
    has_averages = any(optimizer.averages for optimizer in exact_optimizers(model.optimizer))
    if not has_averages and devices.current().processes == 1:
        yield
        return
    trained = snapshot(model.weights)
    use_evaluated_weights(model)
    try:
        yield
    finally:
        write(model.weights, trained)

"""A model's variables to arrays and back, in a form that no device count or backend shows in."""

import contextlib
from collections.abc import Iterator, Sequence

import keras
import numpy as np

from hornwork.core.errors import UserError
from hornwork.training import devices
from hornwork.training.optimizer import exact_optimizers


def read(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return list(map(devices.current().read, variables))


def write(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    if [tuple(x.shape) for x in variables] != [x.shape for x in values]:
        raise UserError("The checkpoint is of another model or optimizer: their shapes differ.")
    for variable, value in zip(variables, values, strict=True):
        devices.current().write(variable, value.astype(variable.dtype))  # Seeds' types vary.


def evaluated_weights(model: keras.Model) -> list[np.ndarray]:
    """The model's weights, with their moving averages in their place where there are any."""
    averages = {
        id(weight): average
        for optimizer in exact_optimizers(model.optimizer)
        if int(optimizer.inner_optimizer.iterations.numpy())
        for weight, average in zip(optimizer.model_variables, optimizer.averages, strict=False)
    }
    return read([averages.get(id(weight), weight) for weight in model.weights])


@contextlib.contextmanager
def evaluating(model: keras.Model) -> Iterator[None]:
    """In this, the model has its `evaluated_weights`."""
    has_averages = any(optimizer.averages for optimizer in exact_optimizers(model.optimizer))
    if not has_averages and devices.current().processes == 1:
        yield
        return
    trained = read(model.weights)
    write(model.weights, evaluated_weights(model))
    try:
        yield
    finally:
        write(model.weights, trained)

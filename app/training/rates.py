"""A constant learning rate that callbacks such as `ReduceLROnPlateau` can change."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from hornwork.training import state, variable_names
from hornwork.training.optimizer import ExactOptimizer

_NAME = "with_a_variable_rate"


def with_rate_in_a_variable(optimizer: Any, rate: float) -> keras.optimizers.Optimizer:
    """Rebuild the optimizer with a variable learning rate, since a schedule cannot be set."""
    if not isinstance(optimizer, ExactOptimizer):
        return optimizer
    config = optimizer.get_config()
    config["inner_optimizer"]["config"].update(learning_rate=rate, name=_NAME)
    return type(optimizer).from_config(config)


class Rate:
    """The learning rate. If it is a variable, this class applies the schedule's warm-up to it.

    Once a callback sets the rate, the warm-up ends and checkpoints hold the value as `stored`.
    `model` is a function because, on JAX, calling it syncs the model's variables during an epoch.
    """

    def __init__(self, model: Callable[[], keras.Model], schedule: Any, stored: list) -> None:
        self._model, self._schedule = model, schedule
        self._variable = _rate_variable(model().optimizer)
        self._is_warming = self._variable is not None and not stored
        self._last_set = self._read() if self._is_warming else None
        if self._variable is not None and stored:
            state.write([self._variable], stored)

    def at(self, update: int) -> float:
        return float(self._schedule(update) if self._variable is None else self._read())

    def warm_up(self) -> None:
        if self._is_warming and not self.to_store():
            update = int(state.read([_innermost(self._model().optimizer).iterations])[0])
            self._last_set = np.array(float(self._schedule(update)), np.float32)
            state.write([self._variable], [self._last_set])
            self._is_warming = update < self._schedule.warmup_steps
        else:
            self._is_warming = False

    def to_store(self) -> list[np.ndarray]:
        is_changed = self._variable is not None and self._read() != self._last_set
        return [self._read()] if is_changed else []

    def _read(self) -> Any:
        self._model()
        return state.read([self._variable])[0]


def _rate_variable(optimizer: Any) -> Any:
    """Return the variable that `with_rate_in_a_variable` created, or None."""
    inner = _innermost(optimizer)
    return inner.learning_rate if inner.name == _NAME else None


def _innermost(optimizer: Any) -> Any:
    while hasattr(optimizer, "inner_optimizer"):
        optimizer = optimizer.inner_optimizer
    return optimizer


def optimizer_state(model: keras.Model) -> variable_names.Named:
    """Return the optimizer's variables except the learning rate, which is not always a variable."""
    rate = _rate_variable(model.optimizer)
    variables = [x for x in model.optimizer.variables if x is not rate]
    return variable_names.of_optimizer(model, variables)

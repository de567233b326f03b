"""A model's outputs for a set of examples, each exactly once, on all devices."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from hornwork.errors import UserError
from hornwork.training import devices

Arguments = Callable[[np.ndarray], tuple]


def in_batches(
    layer: keras.Layer,
    arguments: Arguments,
    count: int,
    batch_size: int,
    method: Callable | None = None,
) -> Iterator[tuple[np.ndarray, Any]]:
    """Give the rows and the outputs of `layer(*arguments(rows))`, for rows 0 to `count` − 1."""
    active, batch_size = devices.current(), min(batch_size, count)
    # Repeats fill each batch to one size that the devices divide, and are dropped again.
    filled = batch_size + -batch_size % active.replicas
    for rows in batch_rows(count, batch_size):
        outputs = active.forward(layer, *arguments(np.resize(rows, filled)), method=method)
        yield rows, keras.tree.map_structure(functools.partial(_first, len(rows)), outputs)


def _first(count: int, x: np.ndarray) -> np.ndarray:
    return x[:count].astype("float32" if x.dtype.name in ("float16", "bfloat16") else x.dtype)


def joined(batches: Iterator[tuple[np.ndarray, Any]]) -> Any:
    return keras.tree.map_structure(lambda *x: np.concatenate(x), *(x for _, x in batches))


def _finite(outputs: Any) -> Any:
    if not all(np.isfinite(x).all() for x in keras.tree.flatten(outputs)):
        raise UserError("The model's outputs are not finite. Train with a lower --learning_rate.")
    return outputs


def infer(
    layer: keras.Layer,
    arguments: Arguments,
    count: int,
    batch_size: int,
    method: Callable | None = None,
) -> np.ndarray:
    return _finite(joined(in_batches(layer, arguments, count, batch_size, method)))


def call(layer: keras.Layer, x: Any, method: Callable | None = None) -> Any:
    """The outputs for one batch of any size, given as a nest of arrays or TensorFlow's tensors."""
    x = keras.tree.map_structure(np.asarray, x)
    count = len(keras.tree.flatten(x)[0])

    def arguments(rows: np.ndarray) -> tuple:
        return (keras.tree.map_structure(lambda x: x[rows], x),)

    return _finite(joined(in_batches(layer, arguments, count, count, method)))


def batch_rows(count: int, batch_size: int) -> Iterator[np.ndarray]:
    return (np.arange(x, min(x + batch_size, count)) for x in range(0, count, batch_size))

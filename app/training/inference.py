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
    layer: keras.Layer, arguments: Arguments, count: int, batch_size: int
) -> Iterator[tuple[np.ndarray, Any]]:
    """Give the rows and the outputs of `layer(*arguments(rows))`, for rows 0 to `count` − 1."""
    active, batch_size = devices.current(), min(batch_size, count)
    # Repeats fill each batch to one size that the devices divide, and are dropped again.
    filled = batch_size + -batch_size % active.replicas
    for start in range(0, count, batch_size):
        rows = np.arange(start, min(start + batch_size, count))
        outputs = active.forward(layer, *arguments(np.resize(rows, filled)))
        yield rows, keras.tree.map_structure(functools.partial(_first, len(rows)), outputs)


def _first(count: int, x: np.ndarray) -> np.ndarray:
    return x[:count].astype("float32" if x.dtype.name in ("float16", "bfloat16") else x.dtype)


def joined(batches: Iterator[tuple[np.ndarray, Any]]) -> Any:
    return keras.tree.map_structure(lambda *x: np.concatenate(x), *(x for _, x in batches))


def infer(layer: keras.Layer, arguments: Arguments, count: int, batch_size: int) -> np.ndarray:
    outputs = joined(in_batches(layer, arguments, count, batch_size))
    if not np.isfinite(outputs).all():
        raise UserError("The model's outputs are not finite. Train with a lower --learning_rate.")
    return outputs

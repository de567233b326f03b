"""Pads sequences of unequal length into one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.training import devices


def padded_length(length: int) -> int:
    """Round up to 8, 16, 24, 32, 48, 64, 96, … if the backend recompiles for each shape."""
    if not devices.current().compiles:
        return max(length, 1)
    step = max(2 ** (max(length - 1, 1).bit_length() - 2), 8)
    return max(length + -length % step, 8)


def pad(rows: Sequence[np.ndarray], value: float = 0, axes: int = 1) -> np.ndarray:
    """Stack `rows`, padding the end of each one's first `axes` axes to a common length."""
    length = padded_length(max(map(len, rows)))
    batch = np.full((len(rows), *[length] * axes, *rows[0].shape[axes:]), value, rows[0].dtype)
    for index, row in enumerate(rows):
        batch[index][tuple(slice(size) for size in row.shape)] = row
    return batch


def dense(ragged: tf.RaggedTensor, value: Any = 0) -> tf.Tensor:
    """Pad like `pad`, using TensorFlow operations."""
    if tf.executing_eagerly():
        return ragged.to_tensor(value, shape=(None, padded_length(int(ragged.bounding_shape(1)))))
    return ragged.to_tensor(value)


def mean_weights(is_real: np.ndarray) -> np.ndarray:
    """Return weights that turn a mean over a padded batch into a mean over its real tokens.

    Keras' masks would average within each replica, and so depend on the number of devices.
    """
    return (is_real * (is_real.size / max(is_real.sum(), 1))).astype("float32")

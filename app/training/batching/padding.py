"""Sequences of unequal length as one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.training import devices


def padded_length(length: int) -> int:
    """Where each shape is compiled anew, it is one of 8, 16, 24, 32, 48, 64, 96, …"""
    if not devices.current().compiles:
        return max(length, 1)
    step = max(2 ** (max(length - 1, 1).bit_length() - 2), 8)
    return max(length + -length % step, 8)


def pad(rows: Sequence[np.ndarray], value: float = 0, axes: int = 1) -> np.ndarray:
    """Each row is padded at the end of its first `axes`, which are of one length."""
    length = padded_length(max(map(len, rows)))
    batch = np.full((len(rows), *[length] * axes, *rows[0].shape[axes:]), value, rows[0].dtype)
    for index, row in enumerate(rows):
        batch[index][tuple(slice(size) for size in row.shape)] = row
    return batch


def dense(ragged: tf.RaggedTensor, value: Any = 0) -> tf.Tensor:
    """`pad` in TensorFlow's operations."""
    if tf.executing_eagerly():
        return ragged.to_tensor(value, shape=(None, padded_length(int(ragged.bounding_shape(1)))))
    return ragged.to_tensor(value)


def mean_weights(is_real: np.ndarray) -> np.ndarray:
    """Weights that turn a mean over a padded batch into one over its real tokens.

    Keras' own masks would average on each replica, and so change with the number of devices.
    """
    return (is_real * (is_real.size / max(is_real.sum(), 1))).astype("float32")

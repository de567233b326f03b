"""Sizes and types of pixels, in TensorFlow's operations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf


def resize(pixels: Any, size: int) -> Any:
    """Stretch uint8 images to a square. Training and the SavedModel share this, bit for bit."""
    return to_uint8(tf.image.resize(pixels, (size, size), antialias=True))


def to_uint8(pixels: Any) -> Any:
    return tf.saturate_cast(tf.round(pixels), tf.uint8)


def at_any_size(network: Callable, stride: int, pixels: Any) -> Any:
    """The maps of a network that takes only images whose sides are multiples of `stride`."""
    # Sizes that are known stay Python's numbers, which ONNX's converter needs.
    height, width = (pixels.shape[axis] or tf.shape(pixels)[axis] for axis in (1, 2))
    for axis, side in [(1, height), (2, width)]:  # Pad with the last row and column.
        pixels = tf.gather(pixels, tf.minimum(tf.range(side + -side % stride), side - 1), axis=axis)
    return network(pixels)[:, :height, :width]


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    """A row of 8 × 8 × 3 values from 0 to 1 for each image, to compare images by."""
    return resize(pixels, 8).numpy().reshape(len(pixels), -1) / 255

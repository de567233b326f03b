"""Sizes and types of pixels, in TensorFlow's operations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.flags.fields import Size, sides


def resize(pixels: Any, size: Size, mode: str = "stretch") -> Any:
    """Bring uint8 images to a size. Validation and the SavedModel share this, bit for bit.

    `crop` keeps the middle that has the size's shape. `pad` fits the whole image on black.
    """
    target = sides(size)
    if mode == "stretch":
        return to_uint8(tf.image.resize(pixels, target, antialias=True))
    own = tf.cast(tf.shape(pixels)[-3:-1], tf.float64)
    if mode == "crop":
        middle = _whole_pixels(tf.reduce_min(own / target) * target)
        return resize(tf.image.resize_with_crop_or_pad(pixels, middle[0], middle[1]), size)
    fitted = _whole_pixels(own / tf.reduce_max(own / target))
    small = to_uint8(tf.image.resize(pixels, fitted, antialias=True))
    return tf.image.resize_with_crop_or_pad(small, *target)


def _whole_pixels(lengths: Any) -> Any:
    return tf.maximum(tf.cast(tf.round(lengths), tf.int32), 1)


def scales(shape: tuple[int, ...], size: Size, mode: str) -> tuple[float, float]:
    """How many of an image's pixels `resize` makes one of, down and across."""
    height, width = sides(size)
    down, across = shape[0] / height, shape[1] / width
    if mode == "stretch":
        return down, across
    both = min(down, across) if mode == "crop" else max(down, across)
    return both, both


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

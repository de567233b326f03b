"""Image resizing and casting in TensorFlow operations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.flags.fields import Size, sides


def resize(pixels: Any, size: Size, mode: str = "stretch") -> Any:
    """Resize uint8 images. Validation and the SavedModel share this function, bit for bit.

    `crop` takes the center crop with the target's aspect ratio. `pad` letterboxes on black.
    """
    target = sides(size)
    if mode == "stretch":
        return to_uint8(tf.image.resize(pixels, target, antialias=True))
    source = tf.cast(tf.shape(pixels)[-3:-1], tf.float64)
    if mode == "crop":
        crop = _whole_pixels(tf.reduce_min(source / target) * target)
        return resize(tf.image.resize_with_crop_or_pad(pixels, crop[0], crop[1]), size)
    fitted = _whole_pixels(source / tf.reduce_max(source / target))
    small = to_uint8(tf.image.resize(pixels, fitted, antialias=True))
    return tf.image.resize_with_crop_or_pad(small, *target)


def _whole_pixels(lengths: Any) -> Any:
    return tf.maximum(tf.cast(tf.round(lengths), tf.int32), 1)


def scales(shape: tuple[int, ...], size: Size, mode: str) -> tuple[float, float]:
    """Return the source pixels per output pixel of `resize`, vertically and horizontally."""
    height, width = sides(size)
    down, across = shape[0] / height, shape[1] / width
    if mode == "stretch":
        return down, across
    both = min(down, across) if mode == "crop" else max(down, across)
    return both, both


def to_uint8(pixels: Any) -> Any:
    return tf.saturate_cast(tf.round(pixels), tf.uint8)


def at_any_size(network: Callable, stride: int, pixels: Any) -> Any:
    """Run `network` on images padded to a multiple of `stride`, and crop its output back."""
    # Static sizes stay Python integers, which the ONNX converter needs.
    height, width = (pixels.shape[axis] or tf.shape(pixels)[axis] for axis in (1, 2))
    for axis, side in [(1, height), (2, width)]:  # Pad with the last row and column.
        pixels = tf.gather(pixels, tf.minimum(tf.range(side + -side % stride), side - 1), axis=axis)
    return network(pixels)[:, :height, :width]


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    """Return a flat 8 × 8 × 3 thumbnail in [0, 1] per image, for comparing images."""
    return resize(pixels, 8).numpy().reshape(len(pixels), -1) / 255

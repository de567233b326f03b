"""Segmentation probabilities for images of any size, for evaluation, prediction and export."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.data.images.resizing import at_any_size
from hornwork.tasks.options.images import InferenceOptions

# The limit on one image's probabilities, which are held in several copies. A Cityscapes frame fits.
_MOST_VALUES = 2**26
# With few classes, the network's feature maps dominate the memory.
_MIN_CHANNELS = 16


def probabilities(
    flags: InferenceOptions, network: Callable, stride: int, classes: int, pixels: Any
) -> Any:
    """Return class probabilities, averaged over the scales and flips of `flags`.

    `network` returns logits for float images whose sides are multiples of `stride`.
    """

    def whole(x: Any) -> Any:
        return tf.nn.softmax(at_any_size(network, stride, x))

    def run(x: Any) -> Any:
        return _by_windows(whole, x, flags.window, classes) if flags.window else whole(x)

    pixels, size, total = tf.cast(pixels, tf.float32), tf.shape(pixels)[1:3], 0.0
    for scale in flags.scales:
        new_size = tf.cast(tf.math.ceil(tf.cast(size, tf.float32) * scale), tf.int32)
        x = pixels if scale == 1 else tf.image.resize(pixels, new_size, antialias=True)
        scores = run(x)
        if flags.flip_average:
            scores = (scores + tf.reverse(run(tf.reverse(x, [2])), [2])) / 2
        total += scores if scale == 1 else tf.image.resize(scores, size)
    return total / len(flags.scales)


def in_parts(
    run: Callable[[np.ndarray], Any], pixels: np.ndarray, classes: int
) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """Yield regions of the images (batch, height, width, 3), each with its part of `run(pixels)`.

    An image whose probabilities would not fit in memory is run in overlapping tiles of one size.
    """
    max_pixels = _MOST_VALUES // max(classes, _MIN_CHANNELS)
    height, width = pixels.shape[1:3]
    side = max(height, width) if height * width <= max_pixels else math.isqrt(max_pixels // 2)
    for rows, columns in itertools.product(_spans(height, side), _spans(width, side)):
        seen, region, kept = ((slice(None), *x) for x in zip(rows, columns, strict=True))
        yield region, np.asarray(run(pixels[seen]))[kept]


def _spans(length: int, side: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield each tile's input slice, and its kept slice in image and in tile coordinates."""
    margin = side // 8
    step = length if length <= side else side - 2 * margin
    for start in range(0, length, step):
        first, end = max(min(start - margin, length - side), 0), min(start + step, length)
        yield slice(first, first + side), slice(start, end), slice(start - first, end - first)


def _by_windows(run: Callable, pixels: Any, window: int, classes: int) -> Any:
    size = tf.shape(pixels)[1:3]
    sides, step = tf.minimum(size, window), window - window // 3
    counts = (size - sides + step - 1) // step + 1

    def add(n: Any, total: Any) -> tuple[Any, Any]:
        # The last window of a row or column steps back to end with the image.
        start = tf.minimum(tf.stack([n // counts[1], n % counts[1]]) * step, size - sides)
        end = start + sides
        scores = run(pixels[:, start[0] : end[0], start[1] : end[1]])
        margins = tf.pad(tf.stack([start, size - end], axis=1), [(1, 1), (0, 0)])
        return n + 1, tf.ensure_shape(total + tf.pad(scores, margins), total.shape)

    zeros = tf.zeros([tf.shape(pixels)[0], size[0], size[1], classes])
    total = tf.while_loop(
        lambda n, _: n < counts[0] * counts[1], add, (0, zeros), parallel_iterations=1
    )[1]
    return total / tf.reduce_sum(total, axis=-1, keepdims=True)

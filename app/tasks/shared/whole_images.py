"""A segmenter's probabilities for images of any size. Scores, predictions and exports share it."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.data.images.resizing import at_any_size
from hornwork.tasks.options.images import WholeImages

# Of one image's probabilities, of which several copies are held. Cityscapes' frames are within it.
_MOST_VALUES = 2**26
# With few classes, the network's own maps take the memory.
_FEWEST_CHANNELS = 16


def probabilities(
    flags: WholeImages, network: Callable, stride: int, classes: int, pixels: Any
) -> Any:
    """`network` gives logits for float images whose sides are multiples of `stride`."""

    def whole(x: Any) -> Any:
        return tf.nn.softmax(at_any_size(network, stride, x))

    def run(x: Any) -> Any:
        return _by_windows(whole, x, flags.window, classes) if flags.window else whole(x)

    pixels, size, total = tf.cast(pixels, tf.float32), tf.shape(pixels)[1:3], 0.0
    for scale in flags.scales:
        new_size = tf.cast(tf.math.ceil(tf.cast(size, tf.float32) * scale), tf.int32)
        x = pixels if scale == 1 else tf.image.resize(pixels, new_size, antialias=True)
        part = run(x)
        if flags.flip_average:
            part = (part + tf.reverse(run(tf.reverse(x, [2])), [2])) / 2
        total += part if scale == 1 else tf.image.resize(part, size)
    return total / len(flags.scales)


def in_parts(
    run: Callable[[np.ndarray], Any], pixels: np.ndarray, classes: int
) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """Yield regions of the images (batch, height, width, 3), each with its part of `run(pixels)`.

    An image whose probabilities would be too large to hold goes in overlapping parts of one size.
    """
    most_pixels = _MOST_VALUES // max(classes, _FEWEST_CHANNELS)
    height, width = pixels.shape[1:3]
    side = max(height, width) if height * width <= most_pixels else math.isqrt(most_pixels // 2)
    for rows, columns in itertools.product(_spans(height, side), _spans(width, side)):
        seen, region, kept = ((slice(None), *x) for x in zip(rows, columns, strict=True))
        yield region, np.asarray(run(pixels[seen]))[kept]


def _spans(length: int, side: int) -> Iterator[tuple[slice, slice, slice]]:
    """What the network sees, what is kept of the image, and where that lies in what it saw."""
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
        part = run(pixels[:, start[0] : end[0], start[1] : end[1]])
        margins = tf.pad(tf.stack([start, size - end], axis=1), [(1, 1), (0, 0)])
        return n + 1, tf.ensure_shape(total + tf.pad(part, margins), total.shape)

    zeros = tf.zeros([tf.shape(pixels)[0], size[0], size[1], classes])
    total = tf.while_loop(
        lambda n, _: n < counts[0] * counts[1], add, (0, zeros), parallel_iterations=1
    )[1]
    return total / tf.reduce_sum(total, axis=-1, keepdims=True)

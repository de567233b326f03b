"""Pieces of the functions that SavedModels serve."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.data.images import resizing
from hornwork.flags.fields import Size, sides
from hornwork.tasks.base import Call, Endpoint

IMAGES = tf.TensorSpec((None, None, None, 3), tf.uint8, name="images")
TEXT_PROBES = [
    (np.array(x, object),) for x in (["a"], ["It's 9:30, Zoë.", "", "你好 and so on and on"])
]


def strings(name: str, rank: int = 1) -> tf.TensorSpec:
    return tf.TensorSpec((None,) * rank, tf.string, name=name)


def names(values: Sequence[str]) -> Endpoint:
    """An endpoint that takes nothing and gives these names."""
    encoded = [name.encode(errors="surrogateescape") for name in values]
    return Endpoint([], lambda _: tf.constant(encoded, tf.string))


def on_images(function: Callable[[Call, Any], Any], size: Size, **options: Any) -> Endpoint:
    """It takes uint8 images of any size. `size` is that of training, which its probes go by."""
    rng, (height, width) = np.random.default_rng(0), sides(size)
    shapes = [(1, 5, 7, 3), (3, height, width + 9, 3)]
    probes = [(rng.integers(0, 256, shape, np.uint8),) for shape in shapes]
    return Endpoint([IMAGES], function, probes, **options)


def on_resized_images(function: Callable[[Call, Any], Any], size: Size, mode: str) -> Endpoint:
    """`function` gets the request's images in float32 and at that `size`."""
    return on_images(
        lambda call, x: function(call, tf.cast(resizing.resize(x, size, mode), tf.float32)), size
    )

"""RandAugment (Cubuk et al., 2020) and Cutout (DeVries and Taylor, 2017).

Each changes the float32 images of `part` of a batch of `count`, in place.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.core import extras

_OPERATIONS_FOR_AN_IMAGE = 2
_DEVIATION = 0.15  # Of the magnitude, as in keras-cv.


def cut_out(
    pixels: np.ndarray, share: float, count: int, part: slice, rng: np.random.Generator
) -> None:
    size = np.array(pixels.shape[1:3])
    box = np.ceil(share * size).astype(int)
    corners = (rng.uniform(size=(count, 2))[part] * size).astype(int) - box // 2
    for image, start, end in zip(pixels, corners.clip(0), corners + box, strict=True):
        image[start[0] : end[0], start[1] : end[1]] = 127.5


def rand_augment(
    pixels: np.ndarray, magnitude: float, count: int, part: slice, rng: np.random.Generator
) -> None:
    """The operations are keras-cv's. The draws are ours, since no checkpoint could hold its own."""
    operations = _operations()
    for _ in range(_OPERATIONS_FOR_AN_IMAGE):
        choices = rng.integers(len(operations) + 1, size=count)[part]  # The last does nothing.
        strengths = rng.normal(magnitude, _DEVIATION, (count, 2)).clip(0, 1)[part]
        changes = magnitude * rng.uniform(-1, 1, (count, 1))[part]
        draws = np.hstack([strengths, changes], dtype=np.float32)
        for row in np.flatnonzero(choices < len(operations)):
            pixels[row] = operations[choices[row]](pixels[row, None], draws[row, None])[0]


@functools.cache
def _operations() -> list[Callable]:
    keras_cv = extras.require("keras_cv", "cv", "--rand_augment")
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")  # The policy's parts take no dtype.
    try:
        layers = keras_cv.layers.RandAugment.get_standard_policy((0, 255), 0.5, _DEVIATION)
    finally:
        keras.config.set_dtype_policy(previous)

    def operation(index: int) -> Callable:
        def apply(image: Any, draws: Any) -> Any:
            return layers[index].augment_images(image, _transformations(draws)[index])

        return tf.function(apply)

    return list(map(operation, range(len(layers))))


def _transformations(draws: Any) -> list:
    """What each layer of keras-cv's policy would have drawn for itself, in the policy's order."""
    strength, second, change = tf.unstack(tf.reshape(draws, (3, 1, 1, 1, 1)))
    shear, shift = (strength * tf.sign(change))[0, 0], change[0, 0]
    return [
        None,  # AutoContrast
        None,  # Equalization
        {"additions": 110 * strength, "thresholds": 255 * (1 - second)},
        strength,  # RandomColorDegeneration
        1 + change,  # RandomContrast
        255 * change,  # RandomBrightness
        {"shear_x": shear, "shear_y": None},
        {"shear_x": None, "shear_y": shear},
        {"width_translations": shift, "height_translations": 0 * shift},
        {"width_translations": 0 * shift, "height_translations": shift},
    ]

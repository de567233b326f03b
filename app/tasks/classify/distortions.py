"""RandAugment (Cubuk et al., 2020) and Cutout (DeVries and Taylor, 2017).

Both modify float32 images in place. The images are the rows `part` of a batch of size `count`.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.core import extras

_OPERATIONS_PER_IMAGE = 2
_MAGNITUDE_STDDEV = 0.15  # As in keras-cv.


def cut_out(
    pixels: np.ndarray, fraction: float, count: int, part: slice, rng: np.random.Generator
) -> None:
    size = np.array(pixels.shape[1:3])
    box = np.ceil(fraction * size).astype(int)
    corners = (rng.uniform(size=(count, 2))[part] * size).astype(int) - box // 2
    for image, start, end in zip(pixels, corners.clip(0), corners + box, strict=True):
        image[start[0] : end[0], start[1] : end[1]] = 127.5


def rand_augment(
    pixels: np.ndarray, magnitude: float, count: int, part: slice, rng: np.random.Generator
) -> None:
    """Apply keras-cv's operations, drawing from `rng` as no checkpoint can hold keras-cv's RNG."""
    operations = _operations()
    for _ in range(_OPERATIONS_PER_IMAGE):
        choices = rng.integers(len(operations) + 1, size=count)[part]  # The last is a no-op.
        strengths = rng.normal(magnitude, _MAGNITUDE_STDDEV, (count, 2)).clip(0, 1)[part]
        changes = magnitude * rng.uniform(-1, 1, (count, 1))[part]
        draws = np.hstack([strengths, changes], dtype=np.float32)
        for row in np.flatnonzero(choices < len(operations)):
            pixels[row] = operations[choices[row]](pixels[row, None], draws[row, None])[0]


@functools.cache
def _operations() -> list[Callable]:
    keras_cv = extras.require("keras_cv", "cv", "--rand_augment")
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")  # These layers take no dtype argument.
    try:
        layers = keras_cv.layers.RandAugment.get_standard_policy((0, 255), 0.5, _MAGNITUDE_STDDEV)
    finally:
        keras.config.set_dtype_policy(previous)

    def operation(index: int) -> Callable:
        def apply(image: Any, draws: Any) -> Any:
            return layers[index].augment_images(image, _transformations(draws)[index])

        return tf.function(apply)

    return list(map(operation, range(len(layers))))


def _transformations(draws: Any) -> list:
    """Return the random parameters of each layer of keras-cv's policy, in the policy's order."""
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

"""The stronger augmentations of classification, from keras-cv and Keras."""

import functools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from hornwork.core import extras


def mix(
    pixels: np.ndarray, targets: np.ndarray, mixup: float, cutmix: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Blend float32 images and their one-hot targets. `mixup` and `cutmix` are α, or 0 for none."""
    if not (mixup or cutmix):
        return pixels, targets
    # A layer with a new seed for each batch keeps a batch a function of its step.
    options = {"seed": int(rng.integers(2**31)), "dtype": "float32"}
    if mixup and not (cutmix and rng.integers(2)):
        layer = keras.layers.MixUp(mixup, **options)
    else:
        layer = keras.layers.CutMix((cutmix, cutmix), **options)
    mixed = layer({"images": pixels, "labels": targets}, training=True)
    return keras.ops.convert_to_numpy(mixed["images"]), keras.ops.convert_to_numpy(mixed["labels"])


@functools.cache
def distortion(magnitude: float, cutout: float) -> Callable:
    """RandAugment and cutout, as a function of float32 images."""
    layers = extras.require("keras_cv", "cv", "--rand_augment or --cutout").layers
    previous, steps = keras.config.dtype_policy(), []
    keras.config.set_dtype_policy("float32")  # RandAugment's own dtype reaches none of its parts.
    try:
        if magnitude:
            steps.append(layers.RandAugment((0, 255), 2, magnitude))
        if cutout:
            steps.append(layers.RandomCutout((cutout, cutout), (cutout, cutout), fill_value=127.5))
    finally:
        keras.config.set_dtype_policy(previous)
    return tf.function(lambda pixels: functools.reduce(lambda x, step: step(x), steps, pixels))

"""The stronger augmentations of classification, from keras-cv and Keras."""

import dataclasses
import functools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from hornwork import extras
from hornwork.flags.fields import Flags, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixing(Flags):
    rand_augment: float = flag(
        0.0, "RandAugment's magnitude, or 0 for none.", at_least=0, at_most=1
    )
    cutout: float = flag(0.0, "The side of a grey square, as a share.", at_least=0, at_most=1)
    mixup: float = flag(0.0, "MixUp's α, or 0 for none.", at_least=0)
    cutmix: float = flag(
        0.0, "CutMix's α, or 0 for none. With both, each batch gets one.", at_least=0, at_most=1
    )

    def mix(
        self, pixels: np.ndarray, shares: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Change float32 images and their one-hot labels."""
        if self.rand_augment or self.cutout:
            pixels = _distortion(self.rand_augment, self.cutout)(pixels).numpy()
        if not (self.mixup or self.cutmix):
            return pixels, shares
        # A layer with a new seed for each batch keeps a batch a function of its step.
        options = {"seed": int(rng.integers(2**31)), "dtype": "float32"}
        if self.mixup and not (self.cutmix and rng.integers(2)):
            layer = keras.layers.MixUp(self.mixup, **options)
        else:
            layer = keras.layers.CutMix((self.cutmix, self.cutmix), **options)
        mixed = layer({"images": pixels, "labels": shares}, training=True)
        pixels, shares = (keras.ops.convert_to_numpy(mixed[x]) for x in ("images", "labels"))
        return pixels, shares


@functools.cache
def _distortion(magnitude: float, cutout: float) -> Callable:
    layers = extras.require("keras_cv", "cv", "--rand_augment or --cutout").layers
    previous, steps = keras.config.dtype_policy(), []
    keras.config.set_dtype_policy(
        "float32"
    )  # RandAugment hands its own dtype to none of its parts.
    try:
        if magnitude:
            steps.append(layers.RandAugment((0, 255), 2, magnitude))
        if cutout:
            steps.append(layers.RandomCutout((cutout, cutout), (cutout, cutout), fill_value=127.5))
    finally:
        keras.config.set_dtype_policy(previous)
    return tf.function(lambda pixels: functools.reduce(lambda x, step: step(x), steps, pixels))

"""Keras' padding masks, for code that is not a layer."""

import keras

from hornwork.ops.types import Tensor


class _MaskOf(keras.Layer):
    def call(self, x: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return mask

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None) -> None:
        return None


_mask_of = _MaskOf(name="mask_of", autocast=False, dtype="float32")


def keras_mask(x: Tensor) -> Tensor | None:
    """The mask that Keras carries along with `x`. Its public API shows it only to layers."""
    return _mask_of(x)

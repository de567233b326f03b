"""Keras' padding masks, for code that is not a layer."""

from typing import Any

import keras

from hornwork.ops.types import Tensor


class _MaskOf(keras.Layer):
    def call(self, x: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return mask

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None) -> None:
        return None


class _Masking(keras.Layer):
    def call(self, pair: tuple[Tensor, Tensor]) -> Tensor:
        return keras.ops.copy(pair[0])

    def compute_mask(self, pair: tuple[Tensor, Tensor], previous_mask: Any) -> Tensor:
        return pair[1]


_mask_of = _MaskOf(name="mask_of", autocast=False, dtype="float32")
_masking = _Masking(name="masking", autocast=False, dtype="float32")


def keras_mask(x: Tensor) -> Tensor | None:
    """Return the Keras mask attached to `x`. Keras' public API shows it only to layers."""
    return _mask_of(x) if keras.ops.is_tensor(x) else None


def with_keras_mask(x: Tensor, mask: Tensor) -> Tensor:
    """Return a copy of `x` with `mask` attached."""
    return _masking((x, mask))

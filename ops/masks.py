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
        return pair[0]

    def compute_mask(self, pair: tuple[Tensor, Tensor], previous_mask: Any) -> Tensor:
        return pair[1]


_mask_of = _MaskOf(name="mask_of", autocast=False, dtype="float32")
_masking = _Masking(name="masking", autocast=False, dtype="float32")


def keras_mask(x: Tensor) -> Tensor | None:
    """Return the Keras mask attached to `x`. Keras' public API shows it only to layers."""
    mask = _mask_of(x) if keras.ops.is_tensor(x) else None
    if mask is not None and hasattr(x, "primal"):
        # Keras' JAX trainer gives the metrics the plain value inside a differentiated output.
        # Without a mask of its own, that value would have its padding counted.
        _masking((x.primal, mask))
    return mask


def with_keras_mask(x: Tensor, mask: Tensor) -> Tensor:
    """Return a copy of `x` with `mask` attached."""
    return _masking((keras.ops.copy(x), mask))

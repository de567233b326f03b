"""The loss of Differentiable Binarization (Liao et al., 2020)."""

from collections.abc import Callable
from typing import Any

from keras import ops

from hornwork import losses
from hornwork.tasks.detect_text.text_regions import BAND_MASK, CLOSENESS, CORE, CORE_MASK

# The paper's range of the threshold map, and its weights for the three maps' losses.
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.3, 0.7
_CORE_WEIGHT, _THRESHOLD_WEIGHT = 5.0, 10.0


def binarization_loss(error: str, negative_ratio: float) -> Callable:
    def loss(target: Any, maps: Any) -> Any:
        core, mask, band = target[..., CORE], target[..., CORE_MASK], target[..., BAND_MASK]
        thresholds = _MIN_THRESHOLD + (_MAX_THRESHOLD - _MIN_THRESHOLD) * target[..., CLOSENESS]
        total = (
            _CORE_WEIGHT * losses.balanced_loss(core, maps[..., 0], error, negative_ratio, mask)
            + _THRESHOLD_WEIGHT * losses.masked_l1(thresholds, maps[..., 1], band)
            + losses.masked_dice(core, maps[..., 2], mask)
        )
        return ops.reshape(total, (1,))  # Keras does not scale a scalar loss for replicas.

    return loss

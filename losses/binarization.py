"""Losses on a map of probabilities, as text detectors use them (Liao et al., 2020)."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from hornwork.losses.base import MinedLoss, batch_mean, masked_weights, ratio
from hornwork.ops import checks
from hornwork.ops.labels import nan_unless
from hornwork.ops.replicas import global_sum
from hornwork.ops.selection import count_times, global_count, top_k_weights
from hornwork.ops.types import Tensor


def _cross_entropy(target: Tensor, predicted: Tensor) -> Tensor:
    # Keras' cross-entropy would raise on torch for a value out of range.
    predicted = ops.clip(predicted, 1e-7, 1 - 1e-7)
    return -target * ops.log(predicted) - (1 - target) * ops.log1p(-predicted)


_ERRORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross_entropy": _cross_entropy,
    "squared": lambda target, predicted: ops.square(predicted - target),
    "absolute": lambda target, predicted: ops.abs(predicted - target),
}


def _masked(target: Tensor, predicted: Tensor, sample_weight: Tensor | None) -> list[Tensor]:
    """Return both maps and the weights in float32, zeroed where masked, even if NaN there."""
    target = ops.cast(target, "float32")
    weights = ops.ones_like(target) * masked_weights(predicted, sample_weight, target.shape)
    predicted = ops.cast(predicted, "float32")
    checks.shape("target", target.shape, predicted.shape)
    return [ops.where(ops.equal(weights, 0), 0.0, x) for x in (target, predicted, weights)]


def _nan_unless_shares(target: Tensor, predicted: Tensor, loss: Tensor) -> Tensor:
    """Return NaN unless both maps are in [0, 1].

    Logits, or a mask of 0 and 255, would otherwise give a plausible loss.
    """
    least, most = ops.minimum(target, predicted), ops.maximum(target, predicted)
    return nan_unless(ops.all((least >= 0) & (most <= 1)), loss)


def _global_sum(values: Tensor) -> Tensor:
    return global_sum(ops.sum(values))


def _checked(error: str, negative_ratio: float) -> dict[str, Any]:
    return {
        "error": checks.choice("error", error, _ERRORS),
        "negative_ratio": checks.number("negative_ratio", negative_ratio, at_least=0),
    }


def balanced_loss(
    target: Tensor,
    predicted: Tensor,
    error: str = "cross_entropy",
    negative_ratio: float = 3.0,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """Return the mean error of all positive pixels and of the hardest negative ones.

    With P positives in the global batch, it keeps ⌊`negative_ratio` · P⌋ negatives, or all if there
    are fewer. Negatives that tie at the cutoff share the remaining weight. With no positive, the
    loss is 0.

    >>> round(float(balanced_loss([1, 0, 0, 0, 0, 0], [0.9, 0.9, 0.8, 0.7, 0.1, 0.1])), 4)
    1.3053

    Args:
        target: from 0 to 1, of any shape. A pixel above ½ is positive.
        predicted: probabilities, of the same shape. A value outside [0, 1] in either gives NaN.
        error: "cross_entropy", "squared" or "absolute". Dice is not offered, because it has no
            per-pixel error to rank.
        negative_ratio: the negatives kept for each positive.
        sample_weight: the mask, for the pixels or their leading axes. 0 removes a pixel before
            mining, as a Keras mask does. Other weights multiply the errors that are kept.

    Returns:
        A float32 scalar. On several replicas, the mean of their results is the loss.
    """
    _checked(error, negative_ratio)
    target, predicted, weights = _masked(target, predicted, sample_weight)
    errors, is_positive = _ERRORS[error](target, predicted), target > 0.5
    budget = count_times(global_count(is_positive), negative_ratio)
    is_negative = ops.not_equal(weights, 0) & ~is_positive
    kept = ops.where(is_positive, 1.0, top_k_weights(errors, is_negative, budget))
    loss = ratio(_global_sum(errors * weights * kept), _global_sum(kept))
    return _nan_unless_shares(target, predicted, loss)


def masked_dice(target: Tensor, predicted: Tensor, sample_weight: Tensor | None = None) -> Tensor:
    """Return 1 − 2·Σ w·t·p / (Σ w·t + Σ w·p) over the global batch, or 0 if both maps are empty.

    The arguments and the result are as in `balanced_loss`.

    >>> float(masked_dice([1, 0, 1], [0.5, 0.5, 0.0], sample_weight=[1, 1, 0]))
    0.5
    """
    target, predicted, weights = _masked(target, predicted, sample_weight)
    total = _global_sum(weights * (target + predicted))
    loss = ratio(total - 2 * _global_sum(weights * target * predicted), total)
    return _nan_unless_shares(target, predicted, loss)


def masked_l1(target: Tensor, predicted: Tensor, sample_weight: Tensor | None = None) -> Tensor:
    """Return Σ w·|p − t| / Σ w over the global batch, or 0 if every pixel is masked.

    The maps are not limited to [0, 1].

    >>> float(masked_l1([1, 0, 1], [0.5, 0.5, 0.0], sample_weight=[1, 1, 0]))
    0.5
    """
    target, predicted, weights = _masked(target, predicted, sample_weight)
    return ratio(_global_sum(weights * ops.abs(predicted - target)), _global_sum(weights))


class _MapLoss(MinedLoss):
    _function: Callable[..., Tensor]

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        function = type(self)._function
        return batch_mean(function(y_true, y_pred, **self._options, sample_weight=sample_weight))


@keras.saving.register_keras_serializable(package="hornwork")
class BalancedLoss(_MapLoss):
    """`balanced_loss` of `(target, predicted, sample_weight)`."""

    _function = balanced_loss

    def __init__(
        self, error: str = "cross_entropy", negative_ratio: float = 3.0, *, name: str | None = None
    ) -> None:
        super().__init__(name, **_checked(error, negative_ratio))


@keras.saving.register_keras_serializable(package="hornwork")
class MaskedDice(_MapLoss):
    """`masked_dice` of `(target, predicted, sample_weight)`."""

    _function = masked_dice

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name)


@keras.saving.register_keras_serializable(package="hornwork")
class MaskedL1(_MapLoss):
    """`masked_l1` of `(target, predicted, sample_weight)`."""

    _function = masked_l1

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name)

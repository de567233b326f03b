"""Losses on keypoint heatmaps and landmark coordinates."""

import keras
from keras import ops

from hornwork.losses.base import (
    MEAN,
    Float32Loss,
    MinedLoss,
    batch_mean,
    leading_weights,
    masked_weights,
)
from hornwork.ops import checks, selection
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.masks import keras_mask
from hornwork.ops.selection import count_times, global_count, global_mean, top_k_mask
from hornwork.ops.types import Tensor


def _difference(target: Tensor, predicted: Tensor, smallest_rank: int) -> Tensor:
    target, predicted = ops.cast(target, "float32"), ops.cast(predicted, "float32")
    checks.shape("target", target.shape, predicted.shape)
    if len(target.shape) < smallest_rank:
        checks.refuse("target.shape", f"of rank {smallest_rank} or more", tuple(target.shape))
    return predicted - target


def keypoint_mse(
    target: Tensor,
    predicted: Tensor,
    top_k: int | None = None,
    skip_empty: bool = False,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """Return each example's mean over joints of weight · mean((predicted − target)²).

    With `top_k`, the mean is over each example's hardest joints only (Chen et al., 2018). Joints
    of weight 0 and skipped ones add nothing, whatever their maps hold, but count in the mean.

    >>> maps = keras.ops.ones((1, 4, 4, 2))
    >>> float(keypoint_mse(maps, 3 * maps, sample_weight=[[1, 0]])[0])
    2.0

    Args:
        target: heatmaps (batch, ..., joints).
        predicted: of the same shape.
        top_k: the number of joints with the highest weighted error to keep. None keeps all.
        skip_empty: give weight 0 to joints whose target is all zero.
        sample_weight: (batch, joints) or (batch,).

    Returns:
        Float32 losses (batch,).
    """
    difference = _difference(target, predicted, smallest_rank=3)
    batch, *_, joints = difference.shape
    space = tuple(range(1, len(difference.shape) - 1))
    weights = None if sample_weight is None else leading_weights(sample_weight, (batch, joints))
    if checks.boolean("skip_empty", skip_empty):
        is_drawn = ops.cast(ops.any(ops.not_equal(target, 0), axis=space), "float32")
        weights = is_drawn if weights is None else weights * is_drawn
    if weights is not None:  # Masking before squaring keeps a NaN out of the gradient too.
        counts = ops.not_equal(weights, 0)[(slice(None), *[None] * len(space))]
        difference = ops.where(counts, difference, 0.0)
    errors = ops.mean(ops.square(difference), axis=space)
    errors = errors if weights is None else errors * weights
    if top_k is not None:
        if checks.integer("top_k", top_k) > joints:
            checks.refuse("top_k", f"at most the {joints} joints", top_k)
        errors = selection.top_k(errors, top_k)[0]
    return ops.mean(errors, axis=-1)


@keras.saving.register_keras_serializable(package="hornwork")
class KeypointMSE(WithDataFormat, Float32Loss):
    """`keypoint_mse` of `(target, predicted, sample_weight)`, with weights (batch, joints).

    The heatmaps' `data_format` is by default Keras' setting.
    """

    def __init__(
        self,
        top_k: int | None = None,
        skip_empty: bool = False,
        data_format: str | None = None,
        *,
        reduction: str | None = MEAN,
        name: str | None = None,
    ) -> None:
        top_k = None if top_k is None else checks.integer("top_k", top_k)
        super().__init__(
            name, reduction, top_k=top_k, skip_empty=checks.boolean("skip_empty", skip_empty)
        )
        self._set_data_format(data_format)

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        target, predicted = map(self._channels_last, (y_true, y_pred))
        losses = keypoint_mse(target, predicted, **self._options, sample_weight=sample_weight)
        return batch_mean(losses, reduction=self.reduction, mask=keras_mask(y_pred))


def landmark_loss(
    target: Tensor, predicted: Tensor, keep_ratio: float = 0.7, sample_weight: Tensor | None = None
) -> Tensor:
    """Return the mean ‖predicted − target‖² of the hardest valid examples (Zhang et al., 2016).

    Of the global batch's n valid examples it keeps ⌊`keep_ratio` · n⌋, at least one, and any that
    tie with the last of them. With none valid, the loss is 0.

    >>> float(landmark_loss([[0, 0], [0, 0]], [[3, 4], [1, 0]], keep_ratio=0.5))
    25.0

    Args:
        target: coordinates (batch, ...).
        predicted: of the same shape.
        keep_ratio: the fraction of valid examples to keep.
        sample_weight: (batch,). 0 marks an example without landmarks, whose target may be NaN.
            Other weights multiply the kept errors, and do not change which are kept.

    Returns:
        A float32 scalar. On several replicas, the mean of their results is the loss.
    """
    keep_ratio = checks.number("keep_ratio", keep_ratio, above=0, at_most=1)
    difference = _difference(target, predicted, smallest_rank=2)
    difference = ops.reshape(difference, (ops.shape(difference)[0], -1))
    weights = ops.ones_like(difference[:, 0])
    weights = weights * masked_weights(predicted, sample_weight, weights.shape)
    is_valid = ops.not_equal(weights, 0)
    errors = ops.sum(ops.square(ops.where(is_valid[:, None], difference, 0.0)), axis=1)
    count = count_times(global_count(is_valid), keep_ratio)
    return global_mean(errors * weights, top_k_mask(errors, is_valid, ops.maximum(count, 1)))


@keras.saving.register_keras_serializable(package="hornwork")
class LandmarkLoss(MinedLoss):
    """`landmark_loss` of `(target, predicted, sample_weight)`."""

    def __init__(self, keep_ratio: float = 0.7, *, name: str | None = None) -> None:
        super().__init__(
            name, keep_ratio=checks.number("keep_ratio", keep_ratio, above=0, at_most=1)
        )

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        return batch_mean(
            landmark_loss(y_true, y_pred, **self._options, sample_weight=sample_weight)
        )

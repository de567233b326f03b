"""What Hornwork's `keras.Loss` classes share."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.kernels import tiles
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.masks import keras_mask
from hornwork.ops.types import Tensor

MEAN = "sum_over_batch_size"


class Float32Loss(keras.Loss):
    """A loss in float32 whatever the policy, whose keyword options are its config.

    `keras.Loss` casts labels to its own dtype, and float16 would turn class 2049 into 2048.
    """

    def __init__(self, name: str | None, reduction: str | None, **options: Any) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        self._options = options

    def get_config(self) -> dict[str, Any]:
        # Keras 3.16's own config adds the dtype, which is no argument of these losses.
        return {"name": self.name, "reduction": self.reduction, **self._options}


class LogitsLoss(Float32Loss):
    """A loss of logits, which it checks before Keras casts them."""

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        warn_of_probabilities("y_pred", y_pred)
        return super().__call__(y_true, y_pred, sample_weight)


class MinedLoss(Float32Loss):
    """A mean over what is mined from the global batch, and so with no choice of reduction."""

    def __init__(self, name: str | None, **options: Any) -> None:
        super().__init__(name, MEAN, **options)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self._options}


class _Given(keras.Loss):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred


def batch_mean(
    losses: Tensor, sample_weight: Tensor | None = None, reduction: str | None = MEAN
) -> Tensor:
    """Reduce as a `keras.Loss` does, which includes the scaling for replicas."""
    losses = ops.reshape(losses, (1,)) if len(losses.shape) == 0 else losses
    if sample_weight is not None:
        sample_weight = leading_weights(sample_weight, losses.shape)
        losses = ops.where(ops.equal(sample_weight, 0), 0.0, losses)  # 0 times NaN is NaN.
    return _Given("given", reduction, "float32")(losses, losses, sample_weight)


def leading_weights(weights: Tensor, shape: tuple[int | None, ...]) -> Tensor:
    """Float32 weights for the first axes of `shape`, with axes of size 1 for the rest."""
    weights = ops.cast(weights, "float32")
    if len(weights.shape) > 1 and weights.shape[-1] == 1:
        weights = ops.squeeze(weights, axis=-1)
    checks.shape("sample_weight", weights.shape, shape[: len(weights.shape)])
    return weights[(..., *[None] * (len(shape) - len(weights.shape)))]


def counted_pixels(
    labels: Tensor, logits: Tensor, ignore_class: int | None, weights: Tensor | None
) -> Tensor:
    """Those that are not ignored, hidden by a Keras mask, or of weight 0."""
    return tiles.all_of(
        ops.ones_like(labels, "bool"),
        keras_mask(logits),
        None if ignore_class is None else ops.not_equal(ops.cast(labels, "int32"), ignore_class),
        None if weights is None else ops.not_equal(weights, 0),
    )

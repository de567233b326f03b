"""Softmax cross-entropy over cosines, with a margin on the true class."""

import dataclasses

import keras
from keras import ops

from hornwork.losses.base import MEAN, Float32Loss
from hornwork.ops import checks
from hornwork.ops.kernels.cosines import summarize
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.margins import Margins, check_angle
from hornwork.ops.types import Tensor


def margin_softmax(
    labels: Tensor,
    cosines: Tensor,
    angular_margin: float = 0.0,
    cosine_margin: float = 0.0,
    scale: float = 64.0,
    easy_margin: bool = False,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross-entropy of s·cos θ, with the true class's logit s·(cos(θ + m) − c).

    Past θ + m = π, cos θ − m·sin m replaces cos(θ + m), so that a larger angle never gives a
    higher logit. From ArcFace (Deng et al., 2019) and CosFace (Wang et al., 2018).

    >>> loss = margin_softmax([0], [[0.75, 0.5]], cosine_margin=0.25)
    >>> round(float(loss[0]), 4)  # The margin leaves a tie: log 2.
    0.6931

    Args:
        labels: class ids (...). An id out of range gives NaN.
        cosines: (..., classes), as from `hornwork.layers.CosineClassifier`.
        angular_margin: m, in radians.
        cosine_margin: c.
        scale: s.
        easy_margin: apply m only where cos θ > 0.
        label_smoothing: the fraction of the target that is spread over all classes.

    Returns:
        Float32 losses (...).
    """
    margins = Margins(angular_margin, cosine_margin, scale, easy_margin, label_smoothing)
    warn_of_probabilities("cosines", cosines, by_value=False)  # (1, 0) are cosines too.
    cosines = ops.cast(cosines, "float32")
    classes = ops.shape(cosines)[-1]
    ids, is_valid = class_ids(labels, cosines.shape[:-1], classes)
    is_negative = ops.not_equal(ids[..., None], ops.arange(classes, dtype="int32"))
    label_cosine = ops.sum(ops.where(is_negative, 0.0, cosines), axis=-1)
    negatives = summarize(cosines, is_negative, margins.scale)
    return nan_unless(is_valid, margins.loss(label_cosine, negatives, classes))


class _MarginLoss(Float32Loss):
    """`_margin` is the argument of `margin_softmax` that a subclass calls `margin`."""

    _margin = ""

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        warn_of_probabilities("y_pred", y_pred, by_value=False)
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        options = {
            self._margin if name == "margin" else name: x for name, x in self._options.items()
        }
        return margin_softmax(y_true, y_pred, **options)


@keras.saving.register_keras_serializable(package="hornwork")
class MarginSoftmax(_MarginLoss):
    """`margin_softmax` of `(labels, cosines)`, with both margins at once."""

    def __init__(
        self,
        angular_margin: float = 0.0,
        cosine_margin: float = 0.0,
        scale: float = 64.0,
        easy_margin: bool = False,
        label_smoothing: float = 0.0,
        *,
        reduction: str | None = MEAN,
        name: str | None = None,
    ) -> None:
        margins = Margins(angular_margin, cosine_margin, scale, easy_margin, label_smoothing)
        super().__init__(name, reduction, **dataclasses.asdict(margins))


@keras.saving.register_keras_serializable(package="hornwork")
class ArcFace(_MarginLoss):
    """`margin_softmax` of `(labels, cosines)`, with an angular `margin` in radians."""

    _margin = "angular_margin"

    def __init__(
        self,
        margin: float = 0.5,
        scale: float = 64.0,
        easy_margin: bool = False,
        label_smoothing: float = 0.0,
        *,
        reduction: str | None = MEAN,
        name: str | None = None,
    ) -> None:
        margins = Margins(check_angle("margin", margin), 0.0, scale, easy_margin, label_smoothing)
        super().__init__(
            name,
            reduction,
            margin=margins.angular_margin,
            scale=margins.scale,
            easy_margin=margins.easy_margin,
            label_smoothing=margins.label_smoothing,
        )


@keras.saving.register_keras_serializable(package="hornwork")
class CosFace(_MarginLoss):
    """`margin_softmax` of `(labels, cosines)`, with `margin` subtracted from the cosine."""

    _margin = "cosine_margin"

    def __init__(
        self,
        margin: float = 0.35,
        scale: float = 64.0,
        label_smoothing: float = 0.0,
        *,
        reduction: str | None = MEAN,
        name: str | None = None,
    ) -> None:
        margin = checks.number("margin", margin, at_least=0)
        margins = Margins(0.0, margin, scale, False, label_smoothing)
        super().__init__(
            name,
            reduction,
            margin=margin,
            scale=margins.scale,
            label_smoothing=margins.label_smoothing,
        )

"""Scores that follow from a confusion matrix of pixels."""

from typing import Any

import keras
import numpy as np
from keras import ops

from hornwork.metrics.counts import PixelCounts, histogram
from hornwork.metrics.monitoring import mark_higher_as_better, metric_name_prefixes, monitored_name
from hornwork.ops import checks
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.masks import keras_mask
from hornwork.ops.types import Tensor

_SCORES = ("mean_iou", "mean_dice", "mean_accuracy", "pixel_accuracy", "kappa")


def class_scores(confusion: Tensor, ignore_class: int | None = None) -> dict[str, Tensor]:
    """Return each class's scores, with NaN where a score is undefined or the class is ignored."""
    confusion = ops.cast(confusion, "float32")
    correct, labeled, predicted = ops.diag(confusion), ops.sum(confusion, 1), ops.sum(confusion, 0)
    is_scored = ops.convert_to_tensor(np.arange(confusion.shape[0]) != ignore_class)
    scores = {
        "iou": correct / (labeled + predicted - correct),
        "dice": 2 * correct / (labeled + predicted),
        "accuracy": correct / labeled,
        "precision": correct / predicted,
    }
    return {name: nan_unless(is_scored, x) for name, x in scores.items()}


def nanmean(scores: Tensor) -> Tensor:
    is_known = ~ops.isnan(scores)
    total, count = ops.sum(ops.where(is_known, scores, 0.0)), ops.sum(ops.cast(is_known, "float32"))
    return ops.divide_no_nan(total, count)


def overall_scores(confusion: Tensor, ignore_class: int | None = None) -> dict[str, Tensor]:
    by_class, confusion = class_scores(confusion, ignore_class), ops.cast(confusion, "float32")
    fractions = ops.divide_no_nan(confusion, ops.sum(confusion))
    # Summing the mistakes, rather than taking 1 − accuracy, keeps kappa accurate for rare classes.
    is_wrong = 1 - ops.eye(fractions.shape[0], dtype="float32")
    by_chance = ops.sum(ops.outer(ops.sum(fractions, 1), ops.sum(fractions, 0)) * is_wrong)
    return {
        **{f"mean_{name}": nanmean(by_class[name]) for name in ("iou", "dice", "accuracy")},
        "pixel_accuracy": ops.trace(fractions),
        "kappa": ops.divide_no_nan(by_chance - ops.sum(fractions * is_wrong), by_chance),
    }


@keras.saving.register_keras_serializable(package="hornwork")
class SegmentationScores(PixelCounts):
    """`mean_iou`, `mean_dice`, `mean_accuracy`, `pixel_accuracy` and Cohen's `kappa`.

    A class that is neither labeled nor predicted is left out of the means, and so is the ignored
    one. `counts()` is the exact confusion matrix, with labels by row, for up to 2⁵⁶ pixels. A pixel
    whose `sample_weight` is 0, or that a Keras mask hides, is left out, and any other counts once.
    An id that is neither a class nor ignored makes the scores NaN.

    If a model is compiled with several of these, each score's name starts with that of its output,
    as in `road_mean_iou`; or with the metric's own `name`, where one output has several.

    >>> scores = SegmentationScores(3, sparse_y_pred=True)
    >>> round(float(scores([0, 0, 1, 255], [0, 1, 1, 2])["mean_iou"]), 2)
    0.5

    Args:
        num_classes: at least 2.
        ignore_class: the label of pixels to leave out.
        sparse_y_pred: predictions are class ids, not logits or probabilities (..., classes).
    """

    _prefix = ""

    def __init__(
        self,
        num_classes: int,
        ignore_class: int | None = 255,
        sparse_y_pred: bool = False,
        name: str = "segmentation_scores",
    ) -> None:
        num_classes = checks.integer("num_classes", num_classes, minimum=2)
        super().__init__(num_classes, ignore_class, (num_classes, num_classes), name)
        self.sparse_y_pred = checks.boolean("sparse_y_pred", sparse_y_pred)
        mark_higher_as_better(self)

    @property
    def name(self) -> str:
        monitored = monitored_name()
        return monitored if monitored in (self._prefix + x for x in _SCORES) else self._own_name

    @name.setter
    def name(self, name: str) -> None:
        self._own_name = name

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        self._prefix = "".join(f"{x}_" for x in metric_name_prefixes(self))
        y_pred, classes = ops.convert_to_tensor(y_pred), self.num_classes
        mask = keras_mask(y_pred)
        if not self.sparse_y_pred:
            checks.shape("y_pred", y_pred.shape, (*y_pred.shape[:-1], classes))
            y_pred = ops.argmax(y_pred, axis=-1)
        labels, is_counted = self._labels(y_true, y_pred.shape, sample_weight, mask)
        predicted, is_class = class_ids(y_pred, y_pred.shape, classes)
        self._note_bad_values(is_counted & ~is_class)
        counts = histogram(labels * classes + predicted, is_counted, classes**2)
        self._add(ops.reshape(counts, (classes, classes)))

    def result(self) -> dict[str, Tensor]:
        scores = overall_scores(self._rounded_counts(), self.ignore_class)
        return {self._prefix + name: self._unless_bad_values(x) for name, x in scores.items()}

    def by_class(self) -> dict[str, np.ndarray]:
        """Return per-class `iou`, `dice`, `accuracy` (recall) and `precision`; NaN if undefined."""
        scores = class_scores(self._rounded_counts(), self.ignore_class)
        return {
            name: ops.convert_to_numpy(self._unless_bad_values(x)) for name, x in scores.items()
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sparse_y_pred": self.sparse_y_pred}

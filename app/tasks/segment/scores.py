"""Segmentation scores, accumulated batch by batch."""

from collections.abc import Sequence

import keras
import numpy as np

from hornwork.data.formats.mask_values import IGNORED
from hornwork.metrics import pixel_auc, segmentation
from hornwork.training.headline import Baseline, Headline, bootstrap

# The rows of an image's totals. Each has a column per class.
TOTALS = CORRECT, LABELED, PREDICTED, LOSS = range(4)


class PixelTally:
    """Accumulates the counts of the library's metrics on the host, off the training devices."""

    def __init__(self, names: Sequence[str], ignore_class: int) -> None:
        self._names, self._ignore_class, self._loss = names, ignore_class, 0.0
        self._confusion = np.zeros((len(names), len(names)), np.int64)
        self._odds = np.zeros((len(names), 2, pixel_auc.BINS), np.int64)

    def add(self, masks: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Count a batch. Return each image's totals, as an array (images, 4, classes)."""
        is_counted, classes = masks != IGNORED, len(self._names)
        ids = np.where(is_counted, masks, 0).astype(np.int32)
        predicted = probabilities.argmax(axis=-1)
        cells = (ids * classes + predicted)[is_counted]
        self._confusion += np.bincount(cells, minlength=classes**2).reshape(classes, classes)
        true_probabilities = np.take_along_axis(probabilities, ids[..., None], axis=-1)[..., 0]
        losses = -np.log(np.maximum(true_probabilities, 1e-30))
        self._loss += losses[is_counted].sum(dtype=np.float64)
        tensors = [keras.ops.convert_to_tensor(x) for x in (ids, is_counted, probabilities)]
        self._odds += keras.ops.convert_to_numpy(pixel_auc.odds_histogram(*tensors))
        totals = np.zeros((len(masks), len(TOTALS), classes))
        for row, is_used in enumerate(is_counted):
            y_true, y_pred, loss = (x[row][is_used] for x in (ids, predicted, losses))
            summed = (y_true, y_true == y_pred), (y_true, None), (y_pred, None), (y_true, loss)
            totals[row] = [np.bincount(x, weights, classes) for x, weights in summed]
        return totals

    def by_class(self) -> dict[str, np.ndarray]:
        scores = segmentation.class_scores(self._confusion.astype("float32"), self._ignore_class)
        return {name: keras.ops.convert_to_numpy(x) for name, x in scores.items()}

    def scores(self) -> dict[str, float]:
        by_class = self.by_class()
        scores = {
            "loss": self._loss / self._confusion.sum(),
            **segmentation.overall_scores(self._confusion.astype("float32"), self._ignore_class),
            "roc_auc": pixel_auc.mean_auc(self._odds.astype("float32")),
            **{
                f"{kind}/{name}": value
                for kind in ("iou", "accuracy")
                for name, value in zip(self._names, by_class[kind], strict=True)
                if not np.isnan(value)
            },
        }
        return {name: float(x) for name, x in scores.items()}

    def headline(self, totals: np.ndarray) -> Headline:
        """Return mean IoU's headline. `totals` holds what `add` returned for all images."""
        is_scored = np.arange(len(self._names)) != self._ignore_class

        def mean_iou(sums: np.ndarray) -> float:
            unions = sums[LABELED] + sums[PREDICTED] - sums[CORRECT]
            is_used = is_scored & (unions > 0)
            return (sums[CORRECT, is_used] / unions[is_used]).mean()

        areas = self._confusion.sum(axis=1)
        constant = float(areas.max() / areas.sum() / np.count_nonzero(areas))
        interval = bootstrap(totals[totals[:, LABELED].any(axis=1)], mean_iou)
        baseline = Baseline("Giving every pixel the most common class", constant)
        return Headline("mean_iou", interval, baseline)


def by_image(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's fraction of misclassified pixels, and its mean cross-entropy."""
    correct, labeled, _, losses = totals.sum(axis=2).T
    return (labeled - correct) / np.maximum(labeled, 1), losses / np.maximum(labeled, 1)

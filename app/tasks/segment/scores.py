"""Segmentation scores, accumulated batch by batch."""

from collections.abc import Sequence

import keras
import numpy as np

from hornwork.metrics import pixel_auc, segmentation
from hornwork.tasks.segment.class_ids import IGNORED


class PixelTally:
    """Accumulates the counts of the library's metrics on the host, off the training devices."""

    def __init__(self, names: Sequence[str], ignore_class: int) -> None:
        self._names, self._ignore_class, self._loss = names, ignore_class, 0.0
        self._confusion = np.zeros((len(names), len(names)), np.int64)
        self._odds = np.zeros((len(names), 2, pixel_auc.BINS), np.int64)

    def add(self, masks: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Count a batch. Return the number of misclassified pixels in each image."""
        is_counted, classes = masks != IGNORED, len(self._names)
        ids = np.where(is_counted, masks, 0).astype(np.int32)
        predicted = probabilities.argmax(axis=-1)
        cells = (ids * classes + predicted)[is_counted]
        self._confusion += np.bincount(cells, minlength=classes**2).reshape(classes, classes)
        true_probabilities = np.take_along_axis(probabilities, ids[..., None], axis=-1)[is_counted]
        self._loss -= np.log(np.maximum(true_probabilities, 1e-30)).sum(dtype=np.float64)
        tensors = [keras.ops.convert_to_tensor(x) for x in (ids, is_counted, probabilities)]
        self._odds += keras.ops.convert_to_numpy(pixel_auc.odds_histogram(*tensors))
        return (is_counted & (predicted != ids)).sum(axis=(1, 2))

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

"""The area under the ROC curve of pixels, from histograms."""

from typing import Any

import keras
from keras import ops

from hornwork.metrics.counts import PixelCounts, histogram
from hornwork.metrics.monitoring import mark_higher_as_better
from hornwork.metrics.segmentation import nanmean
from hornwork.ops import checks
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.masks import keras_mask
from hornwork.ops.types import Tensor

BINS = 1024
# Bins of equal width in log-odds resolve the probabilities near 0 and 1, where most pixels are.
_LARGEST_LOG_ODDS = 16


def odds_histogram(
    ids: Tensor, is_counted: Tensor, probabilities: Tensor, bins: int = BINS
) -> Tensor:
    """Return int32 histograms (classes, 2, bins) of log-odds at negative and positive pixels."""
    classes = ops.arange(probabilities.shape[-1], dtype="int32")
    log_odds = ops.log(probabilities / ops.maximum(1 - probabilities, 1e-30))
    indices = ops.clip((log_odds / _LARGEST_LOG_ODDS + 1) * (bins / 2), 0, bins - 1)
    rows = 2 * classes + ops.cast(ops.equal(ids[..., None], classes), "int32")
    cells, size = rows * bins + ops.cast(indices, "int32"), 2 * bins * probabilities.shape[-1]
    return ops.reshape(histogram(cells, is_counted[..., None], size), (-1, 2, bins))


def mean_auc(counts: Tensor) -> Tensor:
    """Return the mean ROC AUC over the classes that have both positive and negative pixels.

    A pair of pixels in the same bin counts half.
    """
    counts = ops.cast(counts, "float32")
    negatives, positives = ops.unstack(counts / ops.sum(counts, axis=-1, keepdims=True), axis=1)
    return nanmean(ops.sum(positives * (ops.cumsum(negatives, axis=-1) - negatives / 2), axis=-1))


@keras.saving.register_keras_serializable(package="hornwork")
class SegmentationAUC(PixelCounts):
    """The ROC AUC of each class against the rest, averaged over the classes that are labeled.

    Pixels are counted as in `SegmentationScores`. Two pixels tie if their log-odds fall in the same
    bin.

    >>> auc = SegmentationAUC(2, from_logits=False)
    >>> float(auc([0, 0, 1, 1], [[0.9, 0.1], [0.4, 0.6], [0.5, 0.5], [0.2, 0.8]]))
    0.75

    Args:
        num_classes: at least 2.
        ignore_class: the label of pixels to leave out.
        from_logits: predictions (..., classes) are logits, not probabilities.
        bins: the number of equal-width bins of log-odds from −16 to 16.
    """

    def __init__(
        self,
        num_classes: int,
        ignore_class: int | None = 255,
        from_logits: bool = True,
        bins: int = BINS,
        name: str = "roc_auc",
    ) -> None:
        num_classes = checks.integer("num_classes", num_classes, minimum=2)
        bins = checks.integer("bins", bins, minimum=2)
        super().__init__(num_classes, ignore_class, (num_classes, 2, bins), name)
        self.from_logits, self.bins = checks.boolean("from_logits", from_logits), bins
        mark_higher_as_better(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        if self.from_logits:
            warn_of_probabilities("y_pred", y_pred)
        y_pred = ops.convert_to_tensor(y_pred)
        mask, y_pred = keras_mask(y_pred), ops.cast(y_pred, "float32")
        checks.shape("y_pred", y_pred.shape, (*y_pred.shape[:-1], self.num_classes))
        ids, is_counted = self._labels(y_true, y_pred.shape[:-1], sample_weight, mask)
        probabilities = ops.softmax(y_pred) if self.from_logits else y_pred
        is_valid = ops.all((probabilities >= 0) & (probabilities <= 1), axis=-1)
        self._note_bad_values(is_counted & ~is_valid)
        self._add(odds_histogram(ids, is_counted & is_valid, probabilities, self.bins))

    def result(self) -> Tensor:
        return self._unless_bad_values(mean_auc(self._rounded_counts()))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_logits": self.from_logits, "bins": self.bins}

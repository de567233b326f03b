"""Cross-entropy with online hard example mining."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.losses.base import MinedLoss, batch_mean, counted_labels, leading_weights
from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.labels import class_ids, nan_unless, without_last_axis
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.masks import keras_mask
from hornwork.ops.selection import global_mean, top_k_mask
from hornwork.ops.types import Tensor


def _checked(
    threshold: float, min_kept: int, ignore_class: int | None, class_weight: Sequence[float] | None
) -> dict[str, Any]:
    if class_weight is not None:
        class_weight = checks.numbers("class_weight", class_weight, at_least=0)
    return {
        "threshold": checks.number("threshold", threshold, at_least=0, at_most=1),
        "min_kept": checks.integer("min_kept", min_kept, minimum=0),
        "ignore_class": checks.ignored_class(ignore_class),
        "class_weight": class_weight,
    }


def ohem_cross_entropy(
    labels: Tensor,
    logits: Tensor,
    threshold: float = 0.7,
    min_kept: int = 100_000,
    ignore_class: int | None = 255,
    class_weight: Sequence[float] | None = None,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """Return the mean cross-entropy of hard pixels (Shrivastava et al., 2016; Wu et al., 2016).

    A pixel is kept if its label's probability is below `threshold`, or if it is among the
    `min_kept` hardest of the global batch or ties with the last of them. With none kept, the loss
    is 0. Weights multiply the kept losses, and affect neither the selection nor the denominator.
    However, a pixel whose `sample_weight` is 0 is ignored, as is one that a Keras mask hides.

    >>> logits = keras.ops.log(keras.ops.array([[0.9, 0.1], [0.5, 0.5]]))
    >>> round(float(ohem_cross_entropy([0, 0], logits, min_kept=1)), 4)  # Only -log 0.5.
    0.6931

    Args:
        labels: class ids (...). An id that is neither a class nor ignored gives NaN.
        logits: (..., classes).
        threshold: the true-class probability below which a pixel is hard.
        min_kept: the minimum number of pixels to keep in the whole batch, not per image.
        ignore_class: the label of pixels to leave out.
        class_weight: one weight for each class.
        sample_weight: weights for the pixels, or for their leading axes.

    Returns:
        A float32 scalar. On several replicas, the mean of their results is the loss.
    """
    class_weight = _checked(threshold, min_kept, ignore_class, class_weight)["class_weight"]
    warn_of_probabilities("logits", logits)
    logits = ops.convert_to_tensor(logits)
    shape, classes = logits.shape[:-1], logits.shape[-1]
    labels = without_last_axis(labels, len(shape))
    ids, is_class = class_ids(labels, shape, classes)
    losses = nan_unless(is_class, native.cross_entropy(ops.cast(logits, "float32"), ids))

    weights = None if sample_weight is None else leading_weights(sample_weight, shape)
    is_valid = counted_labels(labels, logits, ignore_class, weights)
    is_easy = losses <= (-math.log(threshold) if threshold else math.inf)
    is_kept = (is_valid & ~is_easy) | top_k_mask(losses, is_valid, min(min_kept, 2**31 - 1))
    if class_weight is not None:
        checks.shape("class_weight", (len(class_weight),), (classes,))
        losses = losses * ops.take(ops.convert_to_tensor(class_weight, "float32"), ids)
    return global_mean(losses if weights is None else losses * weights, is_kept)


@keras.saving.register_keras_serializable(package="hornwork")
class OHEMCrossEntropy(MinedLoss):
    """`ohem_cross_entropy` of `(labels, logits)`.

    With `edge_threshold`, only pixels whose edge map is above it count. Pass the map as `edge`,
    with the labels' shape; under `fit`, let the model append it to the logits as a last channel.
    The map is thresholded directly, with no sigmoid, and gets no gradient.
    """

    def __init__(
        self,
        threshold: float = 0.7,
        min_kept: int = 100_000,
        ignore_class: int | None = 255,
        class_weight: Sequence[float] | None = None,
        edge_threshold: float | None = None,
        *,
        name: str | None = None,
    ) -> None:
        if edge_threshold is not None:
            edge_threshold = checks.number("edge_threshold", edge_threshold)
        options = _checked(threshold, min_kept, ignore_class, class_weight)
        super().__init__(name, **options, edge_threshold=edge_threshold)

    def __call__(
        self,
        y_true: Tensor,
        y_pred: Tensor,
        sample_weight: Tensor | None = None,
        edge: Tensor | None = None,
    ) -> Tensor:
        options = dict(self._options)
        edge_threshold = options.pop("edge_threshold")
        if edge_threshold is not None:
            y_pred = ops.convert_to_tensor(y_pred)
            is_present, shape = keras_mask(y_pred), y_pred.shape[:-1]
            if edge is None:
                y_pred, edge = y_pred[..., :-1], y_pred[..., -1]
            edge = ops.cast(without_last_axis(edge, len(shape)), "float32")
            checks.shape("edge", edge.shape, shape)
            weights = 1.0 if sample_weight is None else leading_weights(sample_weight, shape)
            on_edge = tiles.all_of(edge > edge_threshold, is_present)
            sample_weight = ops.cast(on_edge, "float32") * weights
        elif edge is not None:
            checks.refuse("edge_threshold", "set when `edge` is passed", edge_threshold)
        return batch_mean(
            ohem_cross_entropy(y_true, y_pred, **options, sample_weight=sample_weight)
        )

"""The Lovász-softmax loss, a differentiable surrogate for 1 − mean IoU."""

import keras
from keras import ops

from hornwork.losses.base import MinedLoss, batch_mean, counted_labels, leading_weights
from hornwork.ops import checks, sharding
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.labels import class_ids, nan_unless, without_last_axis
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.replicas import global_batch
from hornwork.ops.selection import global_mean
from hornwork.ops.types import Tensor


def lovasz_softmax(
    labels: Tensor,
    logits: Tensor,
    ignore_class: int | None = 255,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """Return the Lovász extension of 1 − IoU (Berman, Rannen Triki and Blaschko, 2018).

    For each class, the pixels of the global batch are sorted by their error |label − probability|,
    and each error is weighted by the drop in IoU if that pixel is also wrong. The loss is the mean
    over the classes present in the labels, or 0 if there are none.

    >>> sure = 100 * keras.ops.array([[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]])
    >>> round(float(lovasz_softmax([0, 0, 1], sure)), 4)  # Both classes have an IoU of 1/2.
    0.5

    Args:
        labels: class ids (...). An id that is neither a class nor ignored gives NaN.
        logits: (..., classes).
        ignore_class: the label of pixels to leave out. A Keras mask also excludes pixels.
        sample_weight: each pixel's area in the IoU, given per pixel or for the leading axes.

    Returns:
        A float32 scalar. On several replicas, the mean of their results is the loss.
    """
    ignore_class = checks.ignored_class(ignore_class)
    warn_of_probabilities("logits", logits)
    logits = ops.convert_to_tensor(logits)
    shape, classes = logits.shape[:-1], logits.shape[-1]
    labels = without_last_axis(labels, len(shape))
    ids, is_class = class_ids(labels, shape, classes)
    weights = None if sample_weight is None else leading_weights(sample_weight, shape)
    is_counted = counted_labels(labels, logits, ignore_class, weights)
    areas = ops.where(is_counted, nan_unless(is_class, 1.0 if weights is None else weights), 0.0)
    areas, ids = (native.replica_concatenate(ops.reshape(x, (-1,))) for x in (areas, ids))

    logits = ops.where(is_counted[..., None], ops.cast(logits, "float32"), 0.0)
    probabilities = global_batch(ops.reshape(ops.softmax(logits), (-1, classes)))
    arguments = *_own_classes(ops.transpose(probabilities)), ids, areas
    losses, is_present = sharding.per_device(
        _losses_by_class, arguments, ("b", "b", "", ""), ("b", "b")
    )
    return global_mean(losses, is_present)


def _own_classes(by_class: Tensor) -> tuple[Tensor, Tensor]:
    """Return this replica's rows of (classes, pixels) and their ids, padded to equal shards.

    A class needs the pixels of the whole batch, so the devices divide the classes between them.
    """
    (index, replicas), classes = native.replica(), by_class.shape[0]
    if padding := -classes % (replicas * sharding.device_count()):
        by_class = ops.pad(by_class, [(0, padding), (0, 0)])
    each = (classes + padding) // replicas
    own = tiles.Tile(index * each, each)
    return tiles.read(by_class, {0: own}), own.positions()


def _losses_by_class(
    probabilities: Tensor, classes: Tensor, ids: Tensor, areas: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the loss of each of `classes`, and whether each is present in the labels."""
    is_foreground = ops.equal(classes[:, None], ids)
    errors = ops.abs(ops.cast(is_foreground, "float32") - probabilities)
    order = ops.argsort(-ops.stop_gradient(errors))
    foreground, background = _sorted_areas(is_foreground, areas, order)
    losses = ops.sum(
        ops.take_along_axis(errors, order, -1) * _falls_of_iou(foreground, background), axis=-1
    )
    return losses, ops.not_equal(ops.sum(foreground, axis=-1), 0)


def _sorted_areas(is_own: Tensor, areas: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sorted areas (classes, pixels) of each class's foreground and background."""
    signed = ops.take_along_axis(ops.where(is_own, areas, -areas), order, -1)
    foreground = ops.relu(signed)
    return foreground, foreground - signed


def _falls_of_iou(own: Tensor, others: Tensor) -> Tensor:
    """Return each pixel's drop in IoU.

    The closed form is needed because, with many pixels, the difference of two IoUs rounds to 0.
    """
    total = ops.sum(own, axis=-1, keepdims=True)
    total = ops.where(total > 0, total, 1.0)
    intersection, union = total - ops.cumsum(own, axis=-1), total + ops.cumsum(others, axis=-1)
    return (own + others * intersection / (union - others)) / union


@keras.saving.register_keras_serializable(package="hornwork")
class LovaszSoftmax(MinedLoss):
    """`lovasz_softmax` of `(labels, logits)`. It trains best when added to cross-entropy."""

    def __init__(self, ignore_class: int | None = 255, *, name: str | None = None) -> None:
        super().__init__(name, ignore_class=checks.ignored_class(ignore_class))

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        return batch_mean(
            lovasz_softmax(y_true, y_pred, **self._options, sample_weight=sample_weight)
        )

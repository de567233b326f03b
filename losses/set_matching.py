"""The loss of the cheapest matching of a proposal's predictions to its objects."""

import itertools

import keras
import numpy as np
from keras import ops

from hornwork.losses.base import MEAN, Float32Loss
from hornwork.ops import checks
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.masks import with_keras_mask
from hornwork.ops.types import Tensor

_MOST_SLOTS = 6  # Every permutation is tried, and 6 slots have 720.


def _checked(box_weight: float, beta: float) -> dict[str, float]:
    return {
        "box_weight": checks.number("box_weight", box_weight, at_least=0),
        "beta": checks.number("beta", beta, above=0),
    }


def set_matching_loss(
    targets: Tensor, predictions: Tensor, box_weight: float = 1.0, beta: float = 1.0
) -> Tensor:
    """Return the cost of the best matching of slots to targets: EMD loss (Chu et al., 2020).

    A pair costs the cross-entropy of the target's label, plus for an object `box_weight` times the
    smooth L1 error, summed over its four deltas. An ignored target costs nothing.

    >>> round(float(set_matching_loss([[[1, 2, 0, 0, 0]]], [[[0, 0, 0, 0, 0, 0]]])[0]), 4)
    2.1931

    Args:
        targets: (..., slots, 5), as `hornwork.layers.CrowdTargets` gives them. A label that is
            neither a class nor −1 gives NaN.
        predictions: (..., slots, classes + 4), with at most 6 slots.
        box_weight: the weight of the box regression error.
        beta: where smooth L1 turns from x² / 2β to |x| − β / 2.

    Returns:
        Float32 losses (...), one for each proposal.
    """
    _checked(box_weight, beta)
    targets, predictions = ops.cast(targets, "float32"), ops.cast(predictions, "float32")
    checks.shape("targets", targets.shape, (*predictions.shape[:-1], 5))
    classes = checks.integer("predictions.shape[-1]", predictions.shape[-1], minimum=6) - 4
    if (slots := checks.integer("predictions.shape[-2]", predictions.shape[-2])) > _MOST_SLOTS:
        checks.refuse("predictions.shape[-2]", f"at most {_MOST_SLOTS}", slots)
    ids, is_class = class_ids(targets[..., 0], predictions.shape[:-1], classes)

    # From here on, the last two axes are the slot and the target.
    logs = ops.log_softmax(predictions[..., :-4])
    class_losses = -ops.take_along_axis(logs, ids[..., None, :], axis=-1)
    diffs = predictions[..., :, None, -4:] - targets[..., None, :, 1:]
    diffs = ops.abs(ops.where(ids[..., None, :, None] > 0, diffs, 0.0))
    errors = ops.sum(ops.where(diffs < beta, diffs * diffs / (2 * beta), diffs - beta / 2), axis=-1)
    costs = ops.where(is_class[..., None, :], class_losses + box_weight * errors, 0.0)

    orders = np.array(list(itertools.permutations(range(slots))), "int32")
    totals = sum(ops.take(costs[..., x, :], orders[:, x], axis=-1) for x in range(slots))
    # Only one permutation gets the gradient. If ties shared it, equal slots would stay equal.
    least = ops.take_along_axis(totals, ops.argmin(totals, axis=-1)[..., None], axis=-1)[..., 0]
    return nan_unless(ops.all(is_class | ops.equal(targets[..., 0], -1), axis=-1), least)


@keras.saving.register_keras_serializable(package="hornwork")
class SetMatchingLoss(Float32Loss):
    """`set_matching_loss` of `(targets, predictions)`.

    A proposal whose targets are all ignored is left out of the mean.
    """

    def __init__(
        self,
        box_weight: float = 1.0,
        beta: float = 1.0,
        *,
        reduction: str | None = MEAN,
        name: str | None = None,
    ) -> None:
        super().__init__(name, reduction, **_checked(box_weight, beta))

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        losses = set_matching_loss(y_true, y_pred, **self._options)
        return with_keras_mask(losses, ops.any(ops.not_equal(y_true[..., 0], -1), axis=-1))

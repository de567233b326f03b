"""A softmax for each level of a tree of classes."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from hornwork.losses.base import MEAN, LogitsLoss
from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.hierarchy import Hierarchy
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.types import Tensor

_LARGEST_DEFAULT_WEIGHT = 20


def _weights(tree: Hierarchy, level_weights: Sequence[float] | None) -> list[float]:
    if level_weights is None:
        at_least_as_deep = np.cumsum([len(level) for level in tree.levels[::-1]])[::-1]
        return np.minimum(_LARGEST_DEFAULT_WEIGHT, tree.size / at_least_as_deep).tolist()
    weights = checks.numbers("level_weights", level_weights, at_least=0)
    if len(weights) != len(tree.levels):
        checks.refuse("level_weights", f"one for each of {len(tree.levels)} levels", level_weights)
    return weights


def semantic_softmax(
    labels: Tensor,
    logits: Tensor,
    parents: Sequence[int],
    level_weights: Sequence[float] | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the weighted sum of one cross-entropy per level of a tree (Ridnik et al., 2021).

    A level is all classes of one depth. An example's target there is its label's ancestor, or the
    label itself. Levels below the label add nothing.

    >>> parents = [-1, -1, 0, 0]
    >>> losses = semantic_softmax([1, 3], keras.ops.zeros((2, 4)), parents, level_weights=[1, 1])
    >>> [round(float(x), 3) for x in losses]  # log 2 for each level that has a target.
    [0.693, 1.386]

    Args:
        labels: class ids (batch,), or soft labels (batch, classes), as from MixUp. A label may be
            any class of the tree. An id out of range gives NaN.
        logits: (batch, classes), including the classes that are not leaves.
        parents: each class's parent, or −1 for a root.
        level_weights: one weight per level, from the roots down. The default is the number of
            classes divided by the number of classes at that level or deeper, capped at 20.
        label_smoothing: the fraction of a level's target that is spread over that level.

    Returns:
        Float32 losses (batch,).
    """
    tree = Hierarchy(parents)
    weights = _weights(tree, level_weights)
    smoothing = checks.number("label_smoothing", label_smoothing, at_least=0, below=1)
    warn_of_probabilities("logits", logits)
    labels, logits = ops.convert_to_tensor(labels), ops.cast(logits, "float32")
    checks.shape("logits", logits.shape, (None, tree.size))
    if len(labels.shape) == 2 and labels.shape[1] != 1:
        checks.shape("labels", labels.shape, logits.shape)
        soft_labels = ops.cast(labels, "float32")
    else:
        ids, is_class = class_ids(labels, logits.shape[:1], tree.size)
        is_label = ops.equal(ids[:, None], ops.arange(tree.size, dtype="int32"))
        soft_labels = nan_unless(is_class[:, None], ops.cast(is_label, "float32"))

    # With the classes first, a level's targets can be summed into its parents'.
    soft_labels, logits = ops.transpose(soft_labels), ops.transpose(logits)
    losses, from_below = 0.0, 0.0
    for depth, members in reversed(list(enumerate(tree.levels))):
        targets = ops.take(soft_labels, members, axis=0) + from_below
        logs = ops.log_softmax(ops.take(logits, members, axis=0), axis=0)
        smoothed = (1 - smoothing) * targets + smoothing * ops.mean(targets, axis=0)
        losses = losses - weights[depth] * ops.sum(smoothed * logs, axis=0)
        if depth:
            above = ops.convert_to_tensor(tree.indices[tree.parents[members]])
            from_below = native.segment_sum(targets, above, len(tree.levels[depth - 1]))
    return losses


@keras.saving.register_keras_serializable(package="hornwork")
class SemanticSoftmax(LogitsLoss):
    """`semantic_softmax` of `(labels, logits)`."""

    def __init__(
        self,
        parents: Sequence[int],
        level_weights: Sequence[float] | None = None,
        label_smoothing: float = 0.0,
        *,
        reduction: str | None = MEAN,
        name: str | None = None,
    ) -> None:
        tree = Hierarchy(parents)
        super().__init__(
            name,
            reduction,
            parents=tree.parents.tolist(),
            level_weights=None if level_weights is None else _weights(tree, level_weights),
            label_smoothing=checks.number("label_smoothing", label_smoothing, at_least=0, below=1),
        )

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return semantic_softmax(y_true, y_pred, **self._options)

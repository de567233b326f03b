"""Accuracy at each level of a tree of classes."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.metrics.monitoring import mark_higher_as_better
from hornwork.ops import checks
from hornwork.ops.hierarchy import Hierarchy
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.types import Tensor


def level_hits(labels: Tensor, logits: Tensor, tree: Hierarchy) -> tuple[Tensor, Tensor]:
    """Return each example's number of correct levels, and its number of levels with a target."""
    labels, logits = ops.convert_to_tensor(labels), ops.convert_to_tensor(logits)
    checks.shape("logits", logits.shape, (None, tree.size))
    if len(labels.shape) == 2 and labels.shape[1] != 1:
        checks.shape("labels", labels.shape, logits.shape)
        labels = ops.argmax(labels, axis=1)
    ids, is_class = class_ids(labels, logits.shape[:1], tree.size)
    targets = ops.take(tree.ancestors, ids, axis=0)
    best = [ops.take(x, ops.argmax(ops.take(logits, x, axis=1), axis=1)) for x in tree.levels]
    hits = ops.sum(ops.cast(ops.equal(ops.stack(best, axis=1), targets), "float32"), axis=1)
    return nan_unless(is_class, hits), ops.sum(ops.cast(targets >= 0, "float32"), axis=1)


@keras.saving.register_keras_serializable(package="hornwork")
class SemanticAccuracy(keras.metrics.Mean):
    """The fraction of (example, level) pairs whose best class within the level is the target.

    It takes the same inputs as `losses.SemanticSoftmax`. A soft label counts as its largest class.

    >>> accuracy = SemanticAccuracy(parents=[-1, -1, 0, 0])
    >>> float(accuracy([3], [[1.0, 0.0, 1.0, 0.0]]))  # The right root, and the wrong leaf.
    0.5
    """

    def __init__(self, parents: Sequence[int], name: str = "semantic_top1") -> None:
        super().__init__(name, "float32")
        self._tree = Hierarchy(parents)
        mark_higher_as_better(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        hits, counts = level_hits(y_true, y_pred, self._tree)
        weights = 1 if sample_weight is None else ops.ravel(ops.cast(sample_weight, "float32"))
        super().update_state(hits / counts, counts * weights)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "parents": self._tree.parents.tolist()}

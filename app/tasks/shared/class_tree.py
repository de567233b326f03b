"""Interpreting a classifier's logits by its class hierarchy. Without one, every class is a root."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.data.hierarchy import Parents
from hornwork.losses import semantic_softmax
from hornwork.metrics.semantic import level_hits
from hornwork.ops.hierarchy import Hierarchy


class ClassTree:
    """The first outputs are the classes that have examples. Their other ancestors follow."""

    def __init__(self, class_names: list[str], hierarchy: Parents | None) -> None:
        self._classes = len(class_names)
        hierarchy = hierarchy or Parents(names=class_names, parents=[-1] * self._classes)
        self._names, self._tree = hierarchy["names"], Hierarchy(hierarchy["parents"])
        self.size = self._tree.size

    def log_probabilities(self, logits: Any) -> Any:
        """Return each class's log probability: the sum of the sibling log-softmaxes on its path."""
        if len(self._tree.levels) == 1:
            return tf.nn.log_softmax(logits)
        families, logits = self._tree.parents + 1, tf.transpose(logits)
        logits -= tf.gather(tf.math.unsorted_segment_max(logits, families, self.size + 1), families)
        totals = tf.math.unsorted_segment_sum(tf.exp(logits), families, self.size + 1)
        steps = logits - tf.math.log(tf.gather(totals, families))
        paths = self._tree.ancestors[: self._classes] + 1  # Row 0 is zeros, and pads short paths.
        return tf.transpose(
            tf.reduce_sum(tf.gather(tf.pad(steps, [(1, 0), (0, 0)]), paths), axis=1)
        )

    def members(self) -> np.ndarray:
        """Return a mask (outputs, classes): whether the output is the class or its ancestor."""
        paths = self._tree.ancestors[: self._classes]
        return (np.arange(self.size)[:, None, None] == paths).any(axis=-1)

    def competing_classes(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask (labels, classes) of all but the label, its ancestors and descendants."""
        paths, others = self._tree.ancestors[labels, None], self._tree.ancestors[: self._classes]
        return ((paths != others) & (paths >= 0) & (others >= 0)).any(axis=-1)

    def level_scores(self, labels: np.ndarray, logits: np.ndarray, smoothing: float) -> list[float]:
        """Return the summed loss, the number of correct levels, and the number with a target."""
        losses = semantic_softmax(labels, logits, self._tree.parents.tolist(), None, smoothing)
        return [float(keras.ops.sum(x)) for x in (losses, *level_hits(labels, logits, self._tree))]

    def describe(self, label: int) -> dict[str, Any]:
        *ancestors, name = (self._names[x] for x in self._tree.ancestors[label] if x >= 0)
        return {"class": name, "ancestors": ancestors} if ancestors else {"class": name}

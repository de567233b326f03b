"""The perplexity of a language model."""

from typing import Any

import keras
from keras import ops

from hornwork.losses.base import counted_labels, leading_weights
from hornwork.metrics.monitoring import mark_lower_as_better
from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.labels import class_ids, nan_unless, without_last_axis
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.types import Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class Perplexity(keras.metrics.Mean):
    """The exponential of the mean cross-entropy over all tokens seen, however they were batched.

    `y_true` holds token ids (...). `y_pred` is either logits (..., classes), or the tokens' losses
    (...) as `LinearSoftmaxHead` and `AdaptiveSoftmax` give them. A head's label smoothing is part
    of its losses, and raises the result. Tokens that a Keras mask hides are left out, and
    `sample_weight` weights the mean. An id that is neither a class nor ignored gives NaN.

    While training on JAX, Keras drops the mask before any metric sees it, unless the loss is one of
    Hornwork's. With a Keras loss there, set `ignore_class`.

    >>> round(float(Perplexity()([[3, 1]], keras.ops.zeros((1, 2, 50)))), 3)
    50.0

    Args:
        ignore_class: the id of padding.
        from_logits: predictions (..., classes) are logits, not probabilities.
    """

    def __init__(
        self, ignore_class: int | None = None, from_logits: bool = True, name: str = "perplexity"
    ) -> None:
        super().__init__(name, "float32")
        self.ignore_class = checks.ignored_class(ignore_class)
        self.from_logits = checks.boolean("from_logits", from_logits)
        mark_lower_as_better(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        labels, y_pred = ops.convert_to_tensor(y_true), ops.convert_to_tensor(y_pred)
        # Ids may come with a last axis of size 1, in the position of the class axis.
        is_column = labels.shape[-1] == 1 and y_pred.shape[-1] not in (1, None)
        if len(labels.shape) < len(y_pred.shape) or is_column:
            losses = self._cross_entropy(labels, y_pred)
        else:
            losses = ops.cast(y_pred, "float32")
        labels = without_last_axis(labels, len(losses.shape))
        checks.shape("y_true", labels.shape, losses.shape)
        weights = None if sample_weight is None else leading_weights(sample_weight, losses.shape)
        is_counted = counted_labels(labels, y_pred, self.ignore_class, weights)
        weights = ops.where(is_counted, 1.0 if weights is None else weights, 0.0)
        super().update_state(ops.ravel(ops.where(is_counted, losses, 0.0)), ops.ravel(weights))

    def _cross_entropy(self, labels: Tensor, y_pred: Tensor) -> Tensor:
        ids, is_class = class_ids(labels, y_pred.shape[:-1], y_pred.shape[-1], "y_true")
        if self.from_logits:
            warn_of_probabilities("y_pred", y_pred)
            return nan_unless(is_class, native.cross_entropy(ops.cast(y_pred, "float32"), ids))
        of_label = ops.take_along_axis(ops.cast(y_pred, "float32"), ids[..., None], axis=-1)
        return nan_unless(is_class, -ops.log(of_label[..., 0]))

    def result(self) -> Tensor:
        return ops.exp(super().result())

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("ignore_class", "from_logits", "name")}

"""Cross-entropy against another model's logits."""

import keras
from keras import ops

from hornwork.losses.base import MEAN, LogitsLoss
from hornwork.ops import checks
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.types import Tensor


def soft_cross_entropy(target_logits: Tensor, logits: Tensor, temperature: float = 1.0) -> Tensor:
    """Return −Σ softmax(target_logits / T) · log softmax(logits / T) (Hinton et al., 2015).

    There is no factor T²: multiply the loss by T² to keep the gradient's size as T changes. The
    target gets no gradient. A class whose target logit is −inf adds nothing.

    >>> round(float(soft_cross_entropy([[5.0, 1.0]], [[0.0, 0.0]])[0]), 4)
    0.6931

    Args:
        target_logits: (..., classes).
        logits: of the same shape.
        temperature: T.

    Returns:
        Float32 losses (...).
    """
    temperature = checks.number("temperature", temperature, above=0)
    warn_of_probabilities("target_logits", target_logits)
    warn_of_probabilities("logits", logits)
    target_logits, logits = ops.cast(target_logits, "float32"), ops.cast(logits, "float32")
    checks.shape("target_logits", target_logits.shape, logits.shape)
    target = ops.softmax(ops.stop_gradient(target_logits) / temperature)
    logs = ops.where(ops.equal(target, 0), 0.0, ops.log_softmax(logits / temperature))
    return -ops.sum(target * logs, axis=-1)


@keras.saving.register_keras_serializable(package="hornwork")
class SoftCrossEntropy(LogitsLoss):
    """`soft_cross_entropy` of `(target_logits, logits)`."""

    def __init__(
        self, temperature: float = 1.0, *, reduction: str | None = MEAN, name: str | None = None
    ) -> None:
        super().__init__(
            name, reduction, temperature=checks.number("temperature", temperature, above=0)
        )

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return soft_cross_entropy(y_true, y_pred, **self._options)

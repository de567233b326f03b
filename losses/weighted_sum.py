"""Several losses on one output."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
from keras import ops

from hornwork.losses.base import MEAN, MinedLoss, call_and_reduce
from hornwork.ops import checks
from hornwork.ops.labels import without_last_axis
from hornwork.ops.types import Tensor

# `compile` takes these names, and `keras.losses.get` does not.
_ANY_ENTROPY = ("crossentropy", "ce")


@keras.saving.register_keras_serializable(package="hornwork")
class WeightedSum(MinedLoss):
    """Adds several losses of one output. Each gets the output's mask and the sample weights.

    Each loss keeps its own reduction. On several devices, a built-in Keras loss is averaged over
    the global batch, although on its own it would be averaged within each replica.

    >>> both = WeightedSum(["mse", keras.losses.MeanAbsoluteError()], weights=[1, 0.5])
    >>> float(both([[0.0]], [[2.0]]))
    5.0

    Args:
        losses: Keras losses, their names, or functions of `(y_true, y_pred)`.
        weights: one for each loss. By default each is 1.
    """

    def __init__(
        self,
        losses: Sequence[keras.Loss | Callable | str],
        weights: Sequence[float] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        if not isinstance(losses, list | tuple) or not losses:
            checks.refuse("losses", "a list of one loss or more", losses)
        self.losses = [_cross_entropy if x in _ANY_ENTROPY else keras.losses.get(x) for x in losses]
        for loss in self.losses:
            if loss is None or isinstance(loss, keras.Layer):
                checks.refuse("losses", "Keras losses, their names or functions", losses)
            if getattr(loss, "reduction", MEAN) in (None, "none"):
                checks.refuse("losses", "reduced to scalars, so without `reduction=None`", losses)
        if weights is not None and len(checks.numbers("weights", weights)) != len(losses):
            checks.refuse("weights", f"one for each of the {len(losses)} losses", weights)
        self.weights = [1.0] * len(losses) if weights is None else list(map(float, weights))
        super().__init__(name, weights=self.weights)

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        return sum(
            weight * _over_global_batch(loss)(y_true, y_pred, sample_weight)
            for loss, weight in zip(self.losses, self.weights, strict=True)
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "losses": keras.saving.serialize_keras_object(self.losses)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"losses": keras.saving.deserialize_keras_object(config["losses"])})


def _over_global_batch(loss: keras.Loss | Callable) -> Callable:
    if not isinstance(loss, keras.Loss):
        return functools.partial(call_and_reduce, functools.partial(_at_one_rank, loss), MEAN)
    if type(loss).__call__ is keras.Loss.__call__:
        return functools.partial(call_and_reduce, loss.call, loss.reduction)
    return loss


def _at_one_rank(function: Callable, y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Match ranks that differ by a last axis of size 1, as `compile` does for a function."""
    if not (ops.is_tensor(y_true) and ops.is_tensor(y_pred)):
        return function(y_true, y_pred)
    low, high = sorted((y_true, y_pred), key=lambda x: len(x.shape))
    if len(low.shape) == 1 and tuple(high.shape[1:]) == (1,):
        return function(ops.reshape(y_true, (-1, 1)), ops.reshape(y_pred, (-1, 1)))
    return function(*(without_last_axis(x, len(low.shape)) for x in (y_true, y_pred)))


@keras.saving.register_keras_serializable(package="hornwork", name="cross_entropy")
def _cross_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    if y_pred.shape[-1] == 1:
        return keras.losses.binary_crossentropy(y_true, y_pred)
    if len(y_true.shape) < len(y_pred.shape) or y_true.shape[-1] == 1:
        return keras.losses.sparse_categorical_crossentropy(y_true, y_pred)
    return keras.losses.categorical_crossentropy(y_true, y_pred)

"""Base classes and reductions for Hornwork's losses."""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.masks import keras_mask
from hornwork.ops.replicas import global_sum
from hornwork.ops.types import Tensor

MEAN = "sum_over_batch_size"


class Float32Loss(keras.Loss):
    """A loss in float32 whatever the policy, whose keyword options are its config.

    `keras.Loss` casts labels to its own dtype, and float16 would turn class 2049 into 2048.
    """

    def __init__(self, name: str | None, reduction: str | None, **options: Any) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        self._options = options

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        return call_and_reduce(self.call, self.reduction, y_true, y_pred, sample_weight)

    def get_config(self) -> dict[str, Any]:
        # Keras 3.16's own config adds the dtype, which is no argument of these losses.
        return {"name": self.name, "reduction": self.reduction, **self._options}


class LogitsLoss(Float32Loss):
    """A loss of logits, which it checks before Keras casts them."""

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        warn_of_probabilities("y_pred", y_pred)
        return super().__call__(y_true, y_pred, sample_weight)


class MinedLoss(Float32Loss):
    """A mean over examples mined from the global batch, so it takes no `reduction`."""

    def __init__(self, name: str | None, **options: Any) -> None:
        super().__init__(name, MEAN, **options)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self._options}


class _ReplicaShare(keras.Loss):
    """Divides by the number of replicas on TensorFlow, where Keras sums their gradients."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.reshape(y_pred, (1,))


def call_and_reduce(
    call: Callable,
    reduction: str | None,
    y_true: Tensor,
    y_pred: Tensor,
    sample_weight: Tensor | None,
) -> Tensor:
    """Do what `keras.Loss.__call__` does, but in float32 and over the global batch."""
    losses = call(_as_float32(y_true), _as_float32(y_pred))
    mask = tiles.all_of(keras_mask(y_pred), keras_mask(losses))
    return batch_mean(losses, sample_weight, reduction, mask)


def _as_float32(x: Any) -> Any:
    """Convert a list of numbers to one tensor, and any other nest to a nest of tensors."""
    if isinstance(x, list | tuple) and all(map(np.isscalar, keras.tree.flatten(x))):
        x = np.asarray(x)
    return keras.tree.map_structure(lambda x: ops.convert_to_tensor(x, "float32"), x)


def batch_mean(
    losses: Tensor,
    sample_weight: Tensor | None = None,
    reduction: str | None = MEAN,
    mask: Tensor | None = None,
) -> Tensor:
    """Reduce as a `keras.Loss` does on one device, with the scaling that replicas need.

    Keras averages within each replica, which is wrong where their sizes or masks differ. What
    `mask` hides is left out of the mean. A weight of 0 adds nothing, but counts in the mean.
    """
    losses = ops.cast(losses, "float32")
    if len(losses.shape) == 0:
        like = [0.0] if sample_weight is None else sample_weight
        losses = losses * ops.ones_like(ops.convert_to_tensor(like), "float32")
    weights = None if sample_weight is None else _aligned("sample_weight", sample_weight, losses)
    counted = ops.ones_like(losses)
    if mask is not None:
        mask = _aligned("mask", mask, losses)
        counted, weights = counted * mask, mask if weights is None else weights * mask
    if weights is not None:
        losses = ops.where(ops.equal(weights, 0), 0.0, losses) * weights  # 0 times NaN is NaN.
    if reduction in (None, "none"):
        return losses
    is_by_weight = reduction == "mean_with_sample_weight" and weights is not None
    sums = ops.stack([ops.sum(losses), ops.sum(weights if is_by_weight else counted)])
    if reduction == "sum" or is_by_weight or mask is not None or not native.REPLICAS_SPLIT_EVENLY:
        sums = global_sum(sums)
    loss = sums[0] if reduction == "sum" else ratio(sums[0], sums[1])
    return _ReplicaShare("replica_share", MEAN, "float32")(loss, loss)


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide, treating a denominator of 0 as 1."""
    return numerator / ops.where(ops.equal(denominator, 0), 1.0, denominator)


def _aligned(name: str, x: Tensor, losses: Tensor) -> Tensor:
    """Apply `leading_weights`, but let an axis of size 1 broadcast, as Keras does."""
    x = ops.convert_to_tensor(x)
    sizes = itertools.zip_longest(losses.shape, x.shape[: len(losses.shape)])
    return leading_weights(x, tuple(None if 1 in pair else pair[0] for pair in sizes), name)


def leading_weights(
    weights: Tensor, shape: tuple[int | None, ...], name: str = "sample_weight"
) -> Tensor:
    """Return float32 weights for the first axes of `shape`, with size 1 for the other axes."""
    weights = ops.cast(weights, "float32")
    if len(weights.shape) > 1 and weights.shape[-1] == 1:
        weights = ops.squeeze(weights, axis=-1)
    checks.shape(name, weights.shape, shape[: len(weights.shape)])
    return weights[(..., *[None] * (len(shape) - len(weights.shape)))]


def masked_weights(
    y_pred: Tensor, sample_weight: Tensor | None, shape: tuple[int | None, ...]
) -> Tensor:
    """Return weights that broadcast to `shape`, and are 0 where a Keras mask hides `y_pred`."""
    weights = 1.0 if sample_weight is None else leading_weights(sample_weight, shape)
    mask = keras_mask(y_pred)
    return weights if mask is None else weights * leading_weights(mask, shape, "mask")


def counted_labels(
    labels: Tensor, logits: Tensor, ignore_class: int | None, weights: Tensor | None
) -> Tensor:
    """Mark the labels that are not ignored, hidden by a Keras mask, or of weight 0."""
    return tiles.all_of(
        ops.ones_like(labels, "bool"),
        keras_mask(logits),
        None if ignore_class is None else ops.not_equal(ops.cast(labels, "int32"), ignore_class),
        None if weights is None else ops.not_equal(weights, 0),
    )

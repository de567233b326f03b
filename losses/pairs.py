"""Losses over the pairs of a batch's embeddings, which need no class centres."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import keras
from keras import ops

from hornwork.losses.base import MinedLoss, batch_mean, leading_weights
from hornwork.ops import checks, sharding
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.cosines import unit_length
from hornwork.ops.kernels.tiles import LOWEST, Tile
from hornwork.ops.labels import without_last_axis
from hornwork.ops.replicas import first_row, global_batch
from hornwork.ops.selection import global_mean
from hornwork.ops.types import Tensor

_MININGS = ("semihard", "hard")
_BEYOND_ANY_DISTANCE = 3.0
_SMALLEST_SQUARED_DISTANCE = 1e-12  # A root has no finite slope at 0.


class _Examples(NamedTuple):
    units: Tensor
    labels: Tensor
    weights: Tensor


class _Pairs(NamedTuple):
    """One device's anchors against the global batch. Each is (anchors, others)."""

    cosines: Tensor
    is_positive: Tensor
    is_negative: Tensor

    @classmethod
    def of(cls, anchors: _Examples, rows: Tensor, others: _Examples) -> Self:
        """`rows` are the anchors' indices among the others."""
        is_pair = ops.not_equal(rows[:, None], ops.arange(ops.shape(others.labels)[0]))
        is_pair &= ops.not_equal(anchors.weights, 0)[:, None] & ops.not_equal(others.weights, 0)
        is_same = ops.equal(anchors.labels[:, None], others.labels)
        cosines = ops.matmul(anchors.units, ops.transpose(others.units))
        return cls(cosines, is_pair & is_same, is_pair & ~is_same)

    def mean_over_positives(self, values: Tensor) -> Tensor:
        count = ops.sum(ops.cast(self.is_positive, "float32"), axis=1)
        return ops.sum(tiles.masked(values, self.is_positive), axis=1) / ops.maximum(count, 1.0)


def _mean_over_anchors(
    anchor_losses: Callable[[_Pairs], Tensor],
    labels: Tensor,
    embeddings: Tensor,
    sample_weight: Tensor | None,
) -> Tensor:
    """The mean of `anchor_losses` over the anchors that have a positive."""
    embeddings, labels = ops.cast(embeddings, "float32"), without_last_axis(labels, 1)
    checks.shape("embeddings", embeddings.shape, (None, None))
    checks.shape("labels", labels.shape, embeddings.shape[:1])
    weights = ops.ones_like(labels, "float32")
    if sample_weight is not None:
        weights = leading_weights(sample_weight, labels.shape)
    units = unit_length(tiles.masked(embeddings, ops.not_equal(weights, 0)[:, None]))
    others = _Examples(global_batch(units), *map(native.replica_concatenate, (labels, weights)))
    count = ops.shape(labels)[0]

    def on_device(anchors: _Examples, rows: Tensor, others: _Examples) -> tuple[Tensor, Tensor]:
        pairs = _Pairs.of(anchors, rows, others)
        return anchor_losses(pairs), ops.any(pairs.is_positive, axis=1)

    losses, has_positive = sharding.per_device(
        on_device,
        (_Examples(units, labels, weights), Tile(first_row(count), count).positions(), others),
        (_Examples("b", "b", "b"), "b", others),
        ("b", "b"),
    )
    return global_mean(losses * weights, has_positive)


def triplet_loss(
    labels: Tensor,
    embeddings: Tensor,
    margin: float = 0.2,
    mining: str = "semihard",
    sample_weight: Tensor | None = None,
) -> Tensor:
    """max(0, d(anchor, positive) − d(anchor, negative) + margin), mined from the global batch.

    d is the Euclidean distance between the embeddings at unit length.

    - "semihard" (Schroff, Kalenichenko and Philbin, 2015): an anchor's loss is the mean over its
      positives. Each takes the nearest negative that is farther than itself, or else the farthest.
    - "hard" (Hermans, Beyer and Leibe, 2017): the farthest positive and the nearest negative.

    The result is the mean over the anchors that have a positive, or 0. With no negative, an
    anchor's loss is 0.

    >>> round(float(triplet_loss([0, 0, 1], [[1.0, 0, 0], [0, 1, 0], [0, 0, 1]])), 4)
    0.2

    Args:
        labels: (batch,), any numbers that are equal for one identity.
        embeddings: (batch, width), of any length.
        margin: a distance.
        mining: one of the two above.
        sample_weight: (batch,), multiplies an anchor's loss. At 0 the example is in no pair.

    Returns:
        A float32 scalar. On several replicas, the mean of their results is the loss.
    """
    margin = checks.number("margin", margin, at_least=0)
    losses = functools.partial(_triplets, margin, checks.choice("mining", mining, _MININGS))
    return _mean_over_anchors(losses, labels, embeddings, sample_weight)


def _triplets(margin: float, mining: str, pairs: _Pairs) -> Tensor:
    distances = ops.sqrt(ops.maximum(2 - 2 * pairs.cosines, _SMALLEST_SQUARED_DISTANCE))
    negatives = tiles.masked(distances, pairs.is_negative, _BEYOND_ANY_DISTANCE + margin)
    if mining == "hard":
        farthest = ops.max(tiles.masked(distances, pairs.is_positive), axis=1)
        return ops.relu(farthest - ops.min(negatives, axis=1) + margin)
    chosen = ops.take_along_axis(negatives, _semihard(distances, pairs.is_negative), 1)
    return pairs.mean_over_positives(ops.relu(distances - chosen + margin))


def _semihard(distances: Tensor, is_negative: Tensor) -> Tensor:
    """Each pair's negative. Sorting the rows avoids an array of all triplets."""
    # Small floats order as their bits do. The last bit puts the negatives first in a tie.
    keys = 2 * native.float_bits(ops.stop_gradient(distances) / 4) + ops.cast(~is_negative, "int32")
    order = ops.argsort(keys)
    passed = ops.cumsum(ops.take_along_axis(ops.cast(is_negative, "int32"), order, 1), axis=1)
    ranks = ops.minimum(passed, ops.maximum(passed[:, -1:] - 1, 0))
    nearest_first = ops.argsort(ops.where(is_negative, keys, 2**31 - 1))
    return ops.take_along_axis(ops.take_along_axis(nearest_first, ranks, 1), ops.argsort(order), 1)


def supcon_loss(
    labels: Tensor,
    embeddings: Tensor,
    temperature: float = 0.1,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """The supervised contrastive loss (Khosla et al., 2020), with the mean outside the log.

    An anchor's loss is the mean over its positives of −log softmax(cosine / temperature), where
    the softmax is over all other examples of the global batch. Two views of an image are two rows
    with one label. The other arguments and the result are those of `triplet_loss`.

    >>> round(float(supcon_loss([0, 0, 1], keras.ops.eye(3))), 4)  # One of two alike: log 2.
    0.6931
    """
    temperature = checks.number("temperature", temperature, above=0)

    def losses(pairs: _Pairs) -> Tensor:
        logits = pairs.cosines / temperature
        others = tiles.masked(logits, pairs.is_positive | pairs.is_negative, LOWEST)
        return ops.logsumexp(others, axis=1) - pairs.mean_over_positives(logits)

    return _mean_over_anchors(losses, labels, embeddings, sample_weight)


@keras.saving.register_keras_serializable(package="hornwork")
class Triplet(MinedLoss):
    """`triplet_loss` of `(labels, embeddings)`."""

    def __init__(
        self, margin: float = 0.2, mining: str = "semihard", *, name: str | None = None
    ) -> None:
        margin = checks.number("margin", margin, at_least=0)
        super().__init__(name, margin=margin, mining=checks.choice("mining", mining, _MININGS))

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        return batch_mean(
            triplet_loss(y_true, y_pred, **self._options, sample_weight=sample_weight)
        )


@keras.saving.register_keras_serializable(package="hornwork")
class SupCon(MinedLoss):
    """`supcon_loss` of `(labels, embeddings)`."""

    def __init__(self, temperature: float = 0.1, *, name: str | None = None) -> None:
        super().__init__(name, temperature=checks.number("temperature", temperature, above=0))

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        return batch_mean(supcon_loss(y_true, y_pred, **self._options, sample_weight=sample_weight))

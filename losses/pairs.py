"""Losses over the pairs of a batch's embeddings, which need no class centers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from hornwork.losses.base import MinedLoss, batch_mean, masked_weights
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
_SMALLEST_SQUARED_DISTANCE = 1e-12  # The square root has no finite slope at 0.


class Examples(NamedTuple):
    """Embeddings at unit length. An example of weight 0 is in no pair."""

    units: Tensor
    labels: Tensor
    weights: Tensor

    @classmethod
    def of(cls, labels: Tensor, embeddings: Tensor, sample_weight: Tensor | None) -> Self:
        labels = without_last_axis(labels, 1)
        weights = masked_weights(embeddings, sample_weight, labels.shape)
        embeddings = ops.cast(embeddings, "float32")
        checks.shape("embeddings", embeddings.shape, (None, None))
        checks.shape("labels", labels.shape, embeddings.shape[:1])
        weights = ops.ones_like(labels, "float32") * weights
        units = unit_length(tiles.masked(embeddings, ops.not_equal(weights, 0)[:, None]))
        return cls(units, labels, weights)

    def of_all_replicas(self) -> Self:
        labels, weights = map(native.replica_concatenate, (self.labels, self.weights))
        return self._replace(units=global_batch(self.units), labels=labels, weights=weights)


class _Pairs(NamedTuple):
    """One device's anchors against the other examples. Each is (anchors, others)."""

    cosines: Tensor
    is_positive: Tensor
    is_negative: Tensor

    @classmethod
    def of(cls, anchors: Examples, rows: Tensor, others: Examples) -> Self:
        """`rows` are the anchors' indices among the others."""
        is_pair = ops.not_equal(rows[:, None], ops.arange(ops.shape(others.labels)[0]))
        is_pair &= ops.not_equal(anchors.weights, 0)[:, None] & ops.not_equal(others.weights, 0)
        is_same = ops.equal(anchors.labels[:, None], others.labels)
        cosines = native.product("ad,od->ao", anchors.units, others.units)
        return cls(cosines, is_pair & is_same, is_pair & ~is_same)

    @property
    def has_positive(self) -> Tensor:
        return ops.any(self.is_positive, axis=1)

    def mean_over_positives(self, values: Tensor) -> Tensor:
        count = ops.sum(ops.cast(self.is_positive, "float32"), axis=1)
        return ops.sum(tiles.masked(values, self.is_positive), axis=1) / ops.maximum(count, 1.0)


# From pairs to each anchor's loss, and whether that anchor counts in the mean.
_Formula = Callable[[_Pairs], tuple[Tensor, Tensor]]


def _anchor_losses(formula: _Formula, anchors: Examples, others: Examples) -> tuple[Tensor, Tensor]:
    def on_device(anchors: Examples, rows: Tensor, others: Examples) -> tuple[Tensor, Tensor]:
        return formula(_Pairs.of(anchors, rows, others))

    count = ops.shape(anchors.labels)[0]
    losses, is_counted = sharding.per_device(
        on_device,
        (anchors, Tile(first_row(count), count).positions(), others),
        (Examples("b", "b", "b"), "b", others),
        ("b", "b"),
    )
    is_counted = is_counted & ops.not_equal(anchors.weights, 0)
    return tiles.masked(losses * anchors.weights, is_counted), is_counted


def _mean_over_anchors(
    formula: _Formula, labels: Tensor, embeddings: Tensor, sample_weight: Tensor | None
) -> Tensor:
    anchors = Examples.of(labels, embeddings, sample_weight)
    return global_mean(*_anchor_losses(formula, anchors, anchors.of_all_replicas()))


def triplet_loss(
    labels: Tensor,
    embeddings: Tensor,
    margin: float = 0.2,
    mining: str = "semihard",
    sample_weight: Tensor | None = None,
) -> Tensor:
    """Return max(0, d(anchor, positive) − d(anchor, negative) + margin) over mined triplets.

    Triplets are mined from the global batch. d is the Euclidean distance between the L2-normalized
    embeddings.

    - "semihard" (Schroff, Kalenichenko and Philbin, 2015): an anchor's loss is the mean over its
      positives. Each positive is paired with the nearest negative that is farther from the anchor
      than that positive, or with the farthest negative if there is none.
    - "hard" (Hermans, Beyer and Leibe, 2017): the farthest positive and the nearest negative.

    The result is the mean over the anchors that have a positive, or 0. With no negative, an
    anchor's loss is 0.

    >>> round(float(triplet_loss([0, 0, 1], [[1.0, 0, 0], [0, 1, 0], [0, 0, 1]])), 4)
    0.2

    Args:
        labels: (batch,), any numbers that are equal for one identity.
        embeddings: (batch, width), of any norm.
        margin: the required gap between the two distances.
        mining: one of the two above.
        sample_weight: (batch,), multiplies an anchor's loss. A weight of 0, or a Keras mask,
            excludes the example from all pairs.

    Returns:
        A float32 scalar. On several replicas, the mean of their results is the loss.
    """
    formula = Triplet(margin, mining, name="triplet").formula
    return _mean_over_anchors(formula, labels, embeddings, sample_weight)


def _triplets(pairs: _Pairs, margin: float, mining: str) -> tuple[Tensor, Tensor]:
    distances = ops.sqrt(ops.maximum(2 - 2 * pairs.cosines, _SMALLEST_SQUARED_DISTANCE))
    negatives = tiles.masked(distances, pairs.is_negative, _BEYOND_ANY_DISTANCE + margin)
    if mining == "hard":
        farthest = ops.max(tiles.masked(distances, pairs.is_positive), axis=1)
        return ops.relu(farthest - ops.min(negatives, axis=1) + margin), pairs.has_positive
    chosen = ops.take_along_axis(negatives, _semihard(distances, pairs.is_negative), 1)
    return pairs.mean_over_positives(ops.relu(distances - chosen + margin)), pairs.has_positive


def _semihard(distances: Tensor, is_negative: Tensor) -> Tensor:
    """Return the index of each pair's negative. Sorting avoids an array of all triplets."""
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
    """Return the supervised contrastive loss (Khosla et al., 2020), averaged outside the log.

    An anchor's loss is the mean over its positives of −log softmax(cosine / temperature), where
    the softmax is over all other examples of the global batch. Two views of an image are two rows
    with one label. The other arguments and the result are those of `triplet_loss`.

    >>> round(float(supcon_loss([0, 0, 1], keras.ops.eye(3))), 4)  # One of two alike: log 2.
    0.6931
    """
    formula = SupCon(temperature, name="supcon").formula
    return _mean_over_anchors(formula, labels, embeddings, sample_weight)


def _contrasts(pairs: _Pairs, temperature: float) -> tuple[Tensor, Tensor]:
    logits = pairs.cosines / temperature
    others = tiles.masked(logits, pairs.is_positive | pairs.is_negative, LOWEST)
    return ops.logsumexp(others, axis=1) - pairs.mean_over_positives(logits), pairs.has_positive


def multi_similarity_loss(
    labels: Tensor,
    embeddings: Tensor,
    alpha: float = 2.0,
    beta: float = 50.0,
    base: float = 0.5,
    epsilon: float | None = 0.1,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """Return the Multi-Similarity loss (Wang et al., 2019), mined over the global batch.

    With s the cosine of a pair, an anchor's loss is

        log(1 + Σ_positives exp(−α (s − base))) / α + log(1 + Σ_negatives exp(β (s − base))) / β

    Mining keeps the positives whose cosine is below the nearest negative's plus ε, and the
    negatives whose cosine is above the farthest positive's minus ε. The result is the mean over all
    anchors, including those that keep no pair.

    >>> round(float(multi_similarity_loss([0, 0, 1], keras.ops.eye(3), base=0.0)), 4)
    0.2403

    Args:
        labels: as in `triplet_loss`.
        embeddings: as in `triplet_loss`.
        alpha: α, which sets how strongly the hardest positives are weighted.
        beta: β, which does the same for the negatives.
        base: the cosine that positives are pulled above and negatives are pushed below.
        epsilon: ε, or None to keep all pairs.
        sample_weight: as in `triplet_loss`.
    """
    formula = MultiSimilarity(alpha, beta, base, epsilon, name="multi_similarity").formula
    return _mean_over_anchors(formula, labels, embeddings, sample_weight)


def _similarities(
    pairs: _Pairs, alpha: float, beta: float, base: float, epsilon: float | None
) -> tuple[Tensor, Tensor]:
    cosines, is_positive, is_negative = pairs
    if epsilon is not None:
        nearest = ops.max(tiles.masked(cosines, is_negative, LOWEST), axis=1, keepdims=True)
        farthest = ops.min(tiles.masked(cosines, is_positive, -LOWEST), axis=1, keepdims=True)
        # Written as negations, the comparisons keep a NaN, which would otherwise be hidden.
        is_positive = is_positive & ~(cosines >= nearest + epsilon)
        is_negative = is_negative & ~(cosines <= farthest - epsilon)

    def soft_maximum(scale: float, is_kept: Tensor) -> Tensor:
        exponents = tiles.masked(scale * (cosines - base), is_kept, LOWEST)
        return ops.logsumexp(ops.pad(exponents, [(0, 0), (0, 1)]), axis=1) / abs(scale)

    losses = soft_maximum(-alpha, is_positive) + soft_maximum(beta, is_negative)
    return losses, ops.ones_like(losses, "bool")


class PairLoss(MinedLoss):
    """An abstract loss of `(labels, embeddings)` that is a mean over anchors."""

    def __init__(self, name: str | None, formula: Callable, **options: Any) -> None:
        super().__init__(name, **options)
        self.formula = functools.partial(formula, **options)

    def anchor_losses(self, anchors: Examples, others: Examples) -> tuple[Tensor, Tensor]:
        """Return each anchor's weighted loss, and whether that anchor counts in the mean.

        `others` starts with the global batch, and may have more examples after it.
        """
        return _anchor_losses(self.formula, anchors, others)

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        return batch_mean(_mean_over_anchors(self.formula, y_true, y_pred, sample_weight))


@keras.saving.register_keras_serializable(package="hornwork")
class Triplet(PairLoss):
    """`triplet_loss` of `(labels, embeddings)`."""

    def __init__(
        self, margin: float = 0.2, mining: str = "semihard", *, name: str | None = None
    ) -> None:
        super().__init__(
            name,
            _triplets,
            margin=checks.number("margin", margin, at_least=0),
            mining=checks.choice("mining", mining, _MININGS),
        )


@keras.saving.register_keras_serializable(package="hornwork")
class SupCon(PairLoss):
    """`supcon_loss` of `(labels, embeddings)`."""

    def __init__(self, temperature: float = 0.1, *, name: str | None = None) -> None:
        temperature = checks.number("temperature", temperature, above=0)
        super().__init__(name, _contrasts, temperature=temperature)


@keras.saving.register_keras_serializable(package="hornwork")
class MultiSimilarity(PairLoss):
    """`multi_similarity_loss` of `(labels, embeddings)`."""

    def __init__(
        self,
        alpha: float = 2.0,
        beta: float = 50.0,
        base: float = 0.5,
        epsilon: float | None = 0.1,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(
            name,
            _similarities,
            alpha=checks.number("alpha", alpha, above=0),
            beta=checks.number("beta", beta, above=0),
            base=checks.number("base", base, at_least=-1, at_most=1),
            epsilon=None if epsilon is None else checks.number("epsilon", epsilon, at_least=0),
        )

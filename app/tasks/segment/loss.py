"""The segmenter's training loss."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from hornwork.losses import lovasz_softmax, ohem_cross_entropy
from hornwork.tasks.segment.class_ids import IGNORED

_MOST_PIXELS_TO_SORT = 2**15


def pixel_loss(
    kind: str,
    threshold: float,
    kept_share: float,
    edge_width: int,
    weights: list[float] | None,
    batch_pixels: int,
) -> Callable:
    kept = math.ceil(kept_share * batch_pixels)

    def loss(labels: Any, logits: Any) -> Any:
        def mined(threshold: float, count: int, among: Any = None) -> Any:
            return ohem_cross_entropy(labels, logits, threshold, count, IGNORED, weights, among)

        if kind == "ohem":
            return ops.expand_dims(mined(threshold, kept), 0)
        total = mined(1.0, batch_pixels)  # Keeping all gives the mean over the global batch.
        if kind == "edge_ohem":
            total += mined(threshold, kept, near_edges(labels, edge_width))
        if kind == "lovasz":
            total += lovasz_softmax(*_evenly_spread(labels, logits, batch_pixels), IGNORED)
        return ops.expand_dims(total, 0)  # Keras scales no scalar for the replicas.

    return loss


def _evenly_spread(labels: Any, logits: Any, batch_pixels: int) -> tuple[Any, Any]:
    """Some pixels of each image. A sort of all would take longer than a small decoder does."""
    _, height, width, classes = logits.shape
    steps = itertools.count(math.ceil(batch_pixels / _MOST_PIXELS_TO_SORT))
    step = next(x for x in steps if math.gcd(x, width) == 1)  # So that all columns take part.
    shape = (-1, height * width)
    return ops.reshape(labels, shape)[:, ::step], ops.reshape(logits, (*shape, classes))[:, ::step]


def class_weights(class_pixels: Sequence[int], power: float) -> list[float]:
    """The mean pixel has weight 1."""
    shares = np.array(class_pixels) / sum(class_pixels)
    weights = np.where(shares > 0, shares, 1) ** -power
    return (weights / (weights @ shares)).tolist()


def near_edges(labels: Any, reach: int) -> Any:
    """Whether two classes lie within `reach` of a pixel. Ignored pixels make no edge."""
    ids = ops.cast(labels, "float32")[..., None]

    def largest(x: Any) -> Any:
        margins = [(0, 0), (reach, reach), (reach, reach), (0, 0)]
        return ops.max_pool(ops.pad(ops.where(ids < IGNORED, x, 0.0), margins), 2 * reach + 1, 1)

    return (largest(ids) > IGNORED - largest(IGNORED - ids))[..., 0]

"""The segmenter's training loss."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from hornwork.data.formats.mask_values import IGNORED
from hornwork.losses import lovasz_softmax, ohem_cross_entropy

_MAX_SORTED_PIXELS = 2**15


def pixel_loss(
    kind: str,
    threshold: float,
    kept_fraction: float,
    edge_width: int,
    weights: list[float] | None,
    batch_pixels: int,
) -> Callable:
    kept = math.ceil(kept_fraction * batch_pixels)

    def loss(labels: Any, logits: Any) -> Any:
        def mined(threshold: float, count: int, among: Any = None) -> Any:
            return ohem_cross_entropy(labels, logits, threshold, count, IGNORED, weights, among)

        if kind == "ohem":
            return ops.expand_dims(mined(threshold, kept), 0)
        total = mined(1.0, batch_pixels)  # Keeping every pixel gives the global batch's mean.
        if kind == "edge_ohem":
            total += mined(threshold, kept, near_edges(labels, edge_width))
        if kind == "lovasz":
            total += lovasz_softmax(*_subsample(labels, logits, batch_pixels), IGNORED)
        return ops.expand_dims(total, 0)  # Keras does not scale a scalar loss for replicas.

    return loss


def _subsample(labels: Any, logits: Any, batch_pixels: int) -> tuple[Any, Any]:
    """Subsample each image's pixels, since sorting all would take longer than a small decoder."""
    _, height, width, classes = logits.shape
    steps = itertools.count(math.ceil(batch_pixels / _MAX_SORTED_PIXELS))
    step = next(x for x in steps if math.gcd(x, width) == 1)  # So that every column is sampled.
    shape = (-1, height * width)
    return ops.reshape(labels, shape)[:, ::step], ops.reshape(logits, (*shape, classes))[:, ::step]


def class_weights(class_pixels: Sequence[int], power: float) -> list[float]:
    """Return class frequencies to the power −`power`, scaled so the mean pixel weight is 1."""
    frequencies = np.array(class_pixels) / sum(class_pixels)
    weights = np.where(frequencies > 0, frequencies, 1) ** -power
    return (weights / (weights @ frequencies)).tolist()


def near_edges(labels: Any, radius: int) -> Any:
    """Return which pixels have two classes within `radius`. Ignored pixels make no edge."""
    ids = ops.cast(labels, "float32")[..., None]

    def largest(x: Any) -> Any:
        margins = [(0, 0), (radius, radius), (radius, radius), (0, 0)]
        return ops.max_pool(ops.pad(ops.where(ids < IGNORED, x, 0.0), margins), 2 * radius + 1, 1)

    return (largest(ids) > IGNORED - largest(IGNORED - ids))[..., 0]

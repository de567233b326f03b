"""The segmenter's training loss."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from hornwork.data.mask_classes import IGNORED
from hornwork.flags.fields import Flags, flag
from hornwork.losses import ohem_cross_entropy


@dataclasses.dataclass(frozen=True, kw_only=True)
class PixelLoss(Flags):
    loss: str = flag(
        "ohem",
        "edge_ohem is cross-entropy everywhere, plus OHEM near the masks' edges.",
        choices=("ohem", "cross_entropy", "edge_ohem"),
    )
    ohem_threshold: float = flag(
        0.7, "OHEM keeps the pixels whose label is less likely than this.", at_least=0, at_most=1
    )
    ohem_kept: float = flag(
        0.1, "It also keeps this share of a batch's pixels, the hardest.", at_least=0, at_most=1
    )
    edge_width: int = flag(2, "For edge_ohem: how far an edge reaches, in pixels.", at_least=1)
    balance_classes: float = flag(
        0.0, "Weigh a class by its share of the pixels to minus this power.", at_least=0, at_most=1
    )

    def build_loss(self, class_pixels: Sequence[int], batch_pixels: int) -> Callable:
        weights = (
            _class_weights(class_pixels, self.balance_classes) if self.balance_classes else None
        )
        kept = math.ceil(self.ohem_kept * batch_pixels)

        def loss(labels: Any, logits: Any) -> Any:
            def mined(threshold: float, count: int, among: Any = None) -> Any:
                return ohem_cross_entropy(labels, logits, threshold, count, IGNORED, weights, among)

            if self.loss == "ohem":
                return ops.expand_dims(mined(self.ohem_threshold, kept), 0)
            total = mined(1.0, batch_pixels)  # Keeping all gives the mean over the global batch.
            if self.loss == "edge_ohem":
                total += mined(self.ohem_threshold, kept, near_edges(labels, self.edge_width))
            return ops.expand_dims(total, 0)  # Keras scales no scalar for the replicas.

        return loss


def _class_weights(class_pixels: Sequence[int], power: float) -> list[float]:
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

"""AdaFace's margin (Kim, Jain and Liu, 2022), which uses an embedding's norm as its quality."""

import math
from typing import Any

import keras
from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Tensor

_MOMENTUM = 0.99
_CONCENTRATION = 1 / 3  # The paper's h: three deviations from the mean are the extremes.
_LARGEST_COSINE = 1 - 1e-6  # The angle has no finite slope at 1.


class AdaptiveMargin(keras.Layer):
    """Applies the margin to the true classes' cosines. `MarginSoftmaxHead` has the formula."""

    def __init__(self, margin: float, **kwargs: Any) -> None:
        super().__init__(**kwargs, dtype="float32", autocast=False)
        self.margin = margin
        # Moving averages of the norms' mean, of their deviation, and of 1 for bias correction.
        self.averages = self.add_weight(
            (3,), "zeros", trainable=False, aggregation="mean", name="averages"
        )
        self.built = True

    def call(self, cosines: Tensor, embeddings: Tensor, training: bool = False) -> Tensor:
        if not training:
            return cosines - self.margin
        quality = self._quality(ops.stop_gradient(ops.cast(embeddings, "float32")))
        angles = ops.arccos(ops.clip(cosines, -_LARGEST_COSINE, _LARGEST_COSINE))
        angles = ops.clip(angles - self.margin * quality, 0, math.pi)
        return ops.cos(angles) - self.margin * (quality + 1)

    def _quality(self, embeddings: Tensor) -> Tensor:
        local_norms = ops.sqrt(ops.sum(embeddings * embeddings, axis=-1))
        norms, old = native.replica_concatenate(local_norms), ops.convert_to_tensor(self.averages)
        mean, count = ops.mean(norms), ops.sum(ops.ones_like(norms))
        deviation = ops.sqrt(ops.sum(ops.square(norms - mean)) / ops.maximum(count - 1, 1.0))
        new = old + (1 - _MOMENTUM) * (ops.stack([mean, deviation, ops.ones_like(mean)]) - old)
        # A step that overflows is skipped, so it must not update the averages.
        self.averages.assign(ops.where(ops.isfinite(deviation), new, old))
        mean, deviation = new[0] / new[2], new[1] / new[2]
        return ops.clip((local_norms - mean) / (deviation + 1e-3) * _CONCENTRATION, -1, 1)

"""Periodic embeddings of numbers (Gorishniy, Rubachev and Babenko, 2022)."""

import math
from typing import Any

import keras
from keras import ops

from hornwork.ops.types import Shape, Tensor

_WAVES = 32


@keras.saving.register_keras_serializable(package="hornwork")
class PeriodicEmbedding(keras.Layer):
    """Embeds each number of (batch, columns) as `size` features, concatenated on the last axis.

    A linear layer and a ReLU are applied to the number's sines and cosines at learned frequencies,
    which are initialized with the standard deviation `frequency`. The layer computes in float32,
    because the angles need that precision.
    """

    def __init__(self, size: int, frequency: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.size, self.frequency = size, frequency

    def build(self, input_shape: Shape) -> None:
        columns, normal = input_shape[-1], keras.initializers.RandomNormal
        self.frequencies = self.add_weight(
            (columns, _WAVES), normal(stddev=self.frequency), name="frequencies"
        )
        self.kernel = self.add_weight(
            (columns, 2 * _WAVES, self.size), normal(stddev=0.5 / _WAVES**0.5), name="kernel"
        )
        self.bias = self.add_weight((columns, self.size), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        angles = 2 * math.pi * x[..., None] * self.frequencies
        waves = ops.concatenate([ops.cos(angles), ops.sin(angles)], axis=-1)
        features = ops.relu(ops.einsum("bcw,cws->bcs", waves, self.kernel) + self.bias)
        return ops.reshape(features, (-1, x.shape[-1] * self.size))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size, "frequency": self.frequency}

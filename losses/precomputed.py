"""The loss of a model whose output is its losses."""

import keras

from hornwork.losses.base import MEAN, Float32Loss
from hornwork.ops.types import Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class Precomputed(Float32Loss):
    """The loss for a model that outputs its own losses, such as `layers.LinearSoftmaxHead`'s.

    It reduces the model's outputs, with any mask and weights, and ignores `y_true`.

    >>> float(Precomputed()([7, 7], [1.0, 2.0]))
    1.5
    """

    def __init__(self, *, reduction: str | None = MEAN, name: str | None = None) -> None:
        super().__init__(name, reduction)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred

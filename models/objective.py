"""What models that work out their own loss share."""

from typing import Any

import keras
from keras import ops

from hornwork.ops.types import Tensor


class _Given(keras.Loss):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred


def batch_mean(losses: Tensor, sample_weight: Tensor | None = None) -> Tensor:
    """The mean as a `keras.Loss` takes it, which includes the scaling for replicas."""
    return _Given(name="given", dtype="float32")(losses, losses, sample_weight)


def penalty(layer: keras.Layer) -> Tensor:
    """The sum of a layer's regularisers and added losses, scaled as `batch_mean` scales."""
    terms = [ops.sum(ops.cast(loss, "float32")) for loss in layer.losses]
    return batch_mean(ops.reshape(sum(terms), (1,))) if terms else 0.0


def refuse_loss_and_metrics(model: keras.Model, **given: Any) -> None:
    for name, value in given.items():
        if value:
            raise ValueError(
                f"{type(model).__name__} works out its own loss and metrics, so compile it "
                f"without `{name}`. Received: {name}={value!r}"
            )

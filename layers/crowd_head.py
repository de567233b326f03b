"""Several predictions for each proposal, and their refinement (Chu et al., 2020)."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.types import Shape, Tensor


def _add_predictors(layer: keras.Layer, width: int, slots: int, outputs: int) -> None:
    small = keras.initializers.RandomNormal(stddev=0.01)
    layer.kernel = layer.add_weight((width, slots, outputs), small, name="kernel")
    layer.bias = layer.add_weight((slots, outputs), "zeros", name="bias")


@keras.saving.register_keras_serializable(package="hornwork")
class CrowdHead(keras.Layer):
    """Maps proposal features (..., width) to predictions (..., slots, num_classes + 4).

    Each slot has class logits, of which the first is the background's, and then four box deltas.
    Train it with `hornwork.losses.SetMatchingLoss` on `CrowdTargets`.

    >>> tuple(CrowdHead(num_classes=3)(keras.ops.ones((2, 100, 16))).shape)
    (2, 100, 2, 7)

    Args:
        num_classes: the number of classes, the background included.
        slots: the paper's K: how many objects one proposal can report.
    """

    def __init__(self, num_classes: int, slots: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = checks.integer("num_classes", num_classes, minimum=2)
        self.slots = checks.integer("slots", slots)

    def build(self, features_shape: Shape) -> None:
        width = checks.integer("features.shape[-1]", features_shape[-1])
        _add_predictors(self, width, self.slots, self.num_classes + 4)

    def call(self, features: Tensor) -> Tensor:
        return ops.tensordot(features, self.kernel, 1) + self.bias

    def compute_output_shape(self, features_shape: Shape) -> Shape:
        return (*features_shape[:-1], self.slots, self.num_classes + 4)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_classes": self.num_classes, "slots": self.slots}


@keras.saving.register_keras_serializable(package="hornwork")
class CrowdRefinement(keras.Layer):
    """Predicts each slot again, from the proposal's features and a `CrowdHead`'s predictions.

    One hidden layer, which the slots share, reads the features and a slot's probabilities and
    deltas. No gradient flows back to the first predictions, so apply the loss to both stages. The
    new deltas are also relative to the proposal.

    >>> features = keras.ops.ones((2, 100, 16))
    >>> tuple(CrowdRefinement(32)(features, CrowdHead(num_classes=3)(features)).shape)
    (2, 100, 2, 7)

    Args:
        units: the hidden layer's width.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = checks.integer("units", units)

    def build(self, features_shape: Shape, predictions_shape: Shape) -> None:
        width = checks.integer("features.shape[-1]", features_shape[-1])
        checks.shape("predictions", predictions_shape, (*features_shape[:-1], None, None))
        slots = checks.integer("predictions.shape[-2]", predictions_shape[-2])
        outputs = checks.integer("predictions.shape[-1]", predictions_shape[-1], minimum=6)
        self.feature_kernel = self.add_weight((width, self.units), name="feature_kernel")
        self.prediction_kernel = self.add_weight((outputs, self.units), name="prediction_kernel")
        self.hidden_bias = self.add_weight((self.units,), "zeros", name="hidden_bias")
        _add_predictors(self, self.units, slots, outputs)

    def call(self, features: Tensor, predictions: Tensor) -> Tensor:
        first = ops.stop_gradient(predictions)
        first = ops.concatenate([ops.softmax(first[..., :-4]), first[..., -4:]], axis=-1)
        shared = ops.matmul(features, self.feature_kernel) + self.hidden_bias
        hidden = ops.relu(shared[..., None, :] + ops.matmul(first, self.prediction_kernel))
        return ops.einsum("...kh,hko->...ko", hidden, self.kernel) + self.bias

    def compute_output_shape(self, features_shape: Shape, predictions_shape: Shape) -> Shape:
        return predictions_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}

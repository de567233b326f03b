"""The head of a text detector with differentiable binarization."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class DBHead(WithDataFormat, keras.Layer):
    """Predicts the maps of Differentiable Binarization (Liao et al., 2020).

    Features are (batch, height, width, channels). The float32 output has three channels: the
    probability P of text, the threshold T, and the soft binary map sigmoid(steepness · (P − T)).
    P and T each come from a 3 × 3 convolution, a batch norm and a transposed convolution.

    >>> tuple(DBHead(filters=8)(keras.ops.ones((2, 5, 6, 3))).shape)
    (2, 20, 24, 3)

    Args:
        filters: the channels of each of the two branches.
        upsampling: the factor by which the maps are larger than the features, usually the features'
            stride.
        steepness: the paper's amplifying factor k.
        data_format: "channels_last" or "channels_first". The default is Keras' setting.
    """

    def __init__(
        self,
        filters: int = 64,
        upsampling: int = 4,
        steepness: float = 50.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set_data_format(data_format)
        self.filters = checks.integer("filters", filters)
        self.upsampling = checks.integer("upsampling", upsampling)
        self.steepness = checks.number("steepness", steepness, above=0)
        self.input_spec = keras.InputSpec(ndim=4)
        policy, layout = {"dtype": self.dtype_policy}, {"data_format": "channels_last"}
        self.hidden = keras.layers.Conv2D(
            2 * filters, 3, padding="same", use_bias=False, name="hidden", **policy, **layout
        )
        self.norm = keras.layers.BatchNormalization(momentum=0.9, name="norm", **policy)
        # The steepness would amplify half-precision rounding errors, so these use float32.
        self.probability, self.threshold = (
            keras.layers.Conv2DTranspose(
                1,
                upsampling,
                upsampling,
                activation="sigmoid",
                dtype="float32",
                name=name,
                **layout,
            )
            for name in ("probability", "threshold")
        )

    def build(self, features_shape: Shape) -> None:
        features_shape = self._channels_last_shape(features_shape)
        self.hidden.build(features_shape)
        self.norm.build((*features_shape[:-1], 2 * self.filters))
        for branch in (self.probability, self.threshold):
            branch.build((*features_shape[:-1], self.filters))

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        hidden = self.hidden(self._channels_last(features))
        halves = ops.split(ops.relu(self.norm(hidden, training=training)), 2, -1)
        probability, threshold = self.probability(halves[0]), self.threshold(halves[1])
        binary = ops.sigmoid(self.steepness * (probability - threshold))
        return self._in_data_format(ops.concatenate([probability, threshold, binary], axis=-1))

    def compute_output_spec(self, features: Tensor, training: bool = False) -> keras.KerasTensor:
        batch, *sides, _ = self._channels_last_shape(features.shape)
        shape = batch, *(side and side * self.upsampling for side in sides), 3
        return keras.KerasTensor(self._shape_in_data_format(shape), "float32")

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "upsampling", "steepness")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

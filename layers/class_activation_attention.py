"""Attention by the weights of an auxiliary classifier."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class ClassActivationAttention(WithDataFormat, keras.Layer):
    """Weights the channels of x by how well they separate two classes (Kim et al., 2020).

    x is (batch, ..., channels). Two linear classifiers read its mean and its maximum over space.
    The output is activation([x · mean_kernel, x · max_kernel] @ kernel + bias), of x's shape, and
    its sum over channels is the attention map. With `return_logits=True`, the layer also returns
    the classifiers' float32 logits (batch, 2). Train the logits with a loss, such as
    `hornwork.losses.gan_loss`.

    >>> _, logits = ClassActivationAttention()(keras.ops.ones((5, 4, 4, 3)), return_logits=True)
    >>> tuple(logits.shape)
    (5, 2)

    Args:
        activation: the name of a Keras activation.
        data_format: "channels_last" or "channels_first". The default is Keras' setting.
    """

    def __init__(
        self, activation: str = "relu", data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._set_data_format(data_format)
        self.activation = checks.activation(activation)

    def build(self, x_shape: Shape) -> None:
        axis = self._channel_axis
        channels = checks.integer(f"x.shape[{axis}]", x_shape[axis])
        self.mean_kernel = self.add_weight((channels, 1), name="mean_kernel")
        self.max_kernel = self.add_weight((channels, 1), name="max_kernel")
        self.kernel = self.add_weight((2 * channels, channels), name="kernel")
        self.bias = self.add_weight((channels,), "zeros", name="bias")
        self.input_spec = keras.InputSpec(min_ndim=3, axes={axis: channels})

    def call(self, x: Tensor, return_logits: bool = False) -> Any:
        x = self._channels_last(x)
        of_mean, of_max = ops.split(self.kernel, 2)
        mixing = of_mean * self.mean_kernel + of_max * self.max_kernel
        outputs = keras.activations.get(self.activation)(ops.matmul(x, mixing) + self.bias)
        outputs = self._in_data_format(outputs)
        if not return_logits:
            return outputs
        x, space = ops.cast(x, "float32"), tuple(range(1, len(x.shape) - 1))
        logits = [
            ops.sum(pool(x, space) * ops.cast(kernel, "float32")[:, 0], axis=-1)
            for pool, kernel in [(ops.mean, self.mean_kernel), (ops.amax, self.max_kernel)]
        ]
        return outputs, ops.stack(logits, axis=-1)

    def compute_output_spec(self, x: Tensor, return_logits: bool = False) -> Any:
        outputs = keras.KerasTensor(x.shape, self.compute_dtype)
        logits = keras.KerasTensor((x.shape[0], 2), "float32")
        return (outputs, logits) if return_logits else outputs

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "activation": self.activation}

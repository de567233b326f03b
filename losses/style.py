"""The style loss of Gram matrices."""

import keras
from keras import ops

from hornwork.losses.base import MEAN, Float32Loss
from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.types import Tensor


@native.in_policy_precision
def _gram(name: str, features: Tensor) -> Tensor:
    if len(features.shape) < 3:
        checks.refuse(f"{name}.shape", "(batch, ..., channels)", tuple(features.shape))
    rows = ops.reshape(features, (ops.shape(features)[0], -1, features.shape[-1]))
    return ops.matmul(ops.swapaxes(rows, 1, 2), rows) / ops.cast(ops.shape(rows)[1], "float32")


def style_loss(style: Tensor, features: Tensor, relative: bool = False) -> Tensor:
    """Return the mean of (G(features) − G(style))², with G the Gram matrix (Gatys et al., 2016).

    G_ij is the mean over positions of channel i times channel j, so the maps' sizes may differ.

    >>> float(style_loss(keras.ops.ones((1, 2, 2, 3)), 2 * keras.ops.ones((1, 5, 4, 3)))[0])
    9.0

    Args:
        style: the style image's features (batch, ..., channels). A batch of 1 is broadcast.
        features: (batch, ..., channels).
        relative: divide by the mean of G(style)², so that all layers have a comparable scale.

    Returns:
        Float32 losses (batch,).
    """
    style_gram = _gram("style", ops.cast(style, "float32"))
    gram = _gram("features", ops.cast(features, "float32"))
    batch = 1 if style_gram.shape[0] == 1 else gram.shape[0]
    checks.shape("G(style)", style_gram.shape, (batch, *gram.shape[1:]))
    losses = ops.mean(ops.square(gram - style_gram), axis=(1, 2))
    if checks.boolean("relative", relative):
        return losses / ops.maximum(ops.mean(ops.square(style_gram), axis=(1, 2)), 1e-12)
    return losses


@keras.saving.register_keras_serializable(package="hornwork")
class StyleLoss(WithDataFormat, Float32Loss):
    """`style_loss` of `(style, features)`, whose `data_format` is by default Keras' setting."""

    def __init__(
        self,
        relative: bool = False,
        data_format: str | None = None,
        *,
        reduction: str | None = MEAN,
        name: str | None = None,
    ) -> None:
        super().__init__(name, reduction, relative=checks.boolean("relative", relative))
        self._set_data_format(data_format)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return style_loss(*map(self._channels_last, (y_true, y_pred)), **self._options)

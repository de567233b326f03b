"""A small residual network (He et al., 2016) with optional non-local blocks."""

from collections.abc import Collection, Sequence

import keras

from hornwork.layers import NonLocal
from hornwork.ops.types import Tensor

# The stem halves an image until its side is at most this, which bounds the cost of the stages.
_LARGEST_FIRST_STAGE = 56


def batch_norm(name: str, **options: str) -> keras.Layer:
    # Keras' momentum of 0.99 leaves stale statistics at the end of a short run.
    return keras.layers.BatchNormalization(momentum=0.9, name=name, **options)


def _convolve(x: Tensor, filters: int, size: int, stride: int, name: str, **norm: str) -> Tensor:
    x = keras.layers.Conv2D(
        filters, size, stride, "same", use_bias=False, kernel_initializer="he_normal", name=name
    )(x)
    return batch_norm(f"{name}_norm", **norm)(x)


def _block(x: Tensor, filters: int, stride: int, name: str) -> Tensor:
    change = keras.ops.relu(_convolve(x, filters, 3, stride, f"{name}_first"))
    change = _convolve(change, filters, 3, 1, f"{name}_second", gamma_initializer="zeros")
    if stride > 1:
        x = _convolve(x, filters, stride, stride, f"{name}_shortcut")
    return keras.ops.relu(x + change)


def resnet_features(
    pixels: Tensor, width: int, blocks: Sequence[int], non_local_after: Collection[int] = ()
) -> Tensor:
    """The feature map of RGB images from 0 to 255.

    Stage n, counted from 1, has `blocks[n − 1]` blocks. Each stage after the first halves the
    side and doubles the channels, which start at `width`.
    """
    x = keras.layers.Rescaling(1 / 127.5, offset=-1, name="rescale")(pixels)
    stride = 2 if x.shape[1] > _LARGEST_FIRST_STAGE else 1
    x = keras.ops.relu(_convolve(x, width, 2 * stride + 1, stride, "stem"))
    while x.shape[1] > _LARGEST_FIRST_STAGE:
        x = keras.layers.MaxPooling2D(3, 2, "same")(x)
    for stage, count in enumerate(blocks, 1):
        for block in range(1, count + 1):
            stride = 2 if stage > 1 and block == 1 else 1
            x = _block(x, width * 2 ** (stage - 1), stride, f"stage{stage}_block{block}")
        if stage in non_local_after:
            x = NonLocal(sub_sample=x.shape[1] > 8, name=f"stage{stage}_non_local")(x)
    return x

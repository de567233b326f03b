"""A plain network that pools before it normalizes (Page, 2019), which is cheap on small images."""

from collections.abc import Collection, Sequence

import keras

from hornwork.models.backbones.resnet import Pyramid, batch_norm, convolve, non_local
from hornwork.ops.types import Tensor


def _open_stage(x: Tensor, filters: int, stride: int, name: str) -> Tensor:
    """Downsample by `stride`: a max pool does the last halving, and the convolution the rest."""
    step = max(stride // 2, 1)
    x = keras.layers.Conv2D(filters, 2 * step + 1, step, "same", use_bias=False, name=name)(x)
    if stride > 1:
        x = keras.layers.MaxPooling2D(padding="same")(x)
    return keras.ops.relu(batch_norm(f"{name}_norm")(x))


def convnet_pyramid(
    pixels: Tensor,
    side: int,
    stem_stride: int,
    width: int,
    blocks: Sequence[int],
    non_local_after: Collection[int] = (),
) -> Pyramid:
    """Return a plain network's feature maps, as `resnet_pyramid` does.

    Each stage opens with a convolution and a max pool, and each block is a single convolution.
    """
    x = keras.layers.Rescaling(1 / 127.5, offset=-1, name="rescale")(pixels)
    pyramid = {}
    for stage, count in enumerate(blocks, 1):
        filters, stride = width * 2 ** (stage - 1), stem_stride * 2 ** (stage - 1)
        x = _open_stage(x, filters, 2 if stage > 1 else stem_stride, f"stage{stage}_opening")
        for block in range(1, count + 1):
            x = keras.ops.relu(convolve(x, filters, 3, 1, f"stage{stage}_block{block}"))
        if stage in non_local_after:
            x = non_local(x, stage, side / stride)
        pyramid[stride] = x
    return pyramid

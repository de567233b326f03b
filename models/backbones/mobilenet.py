"""Stages of MobileNetV2's inverted residual blocks (Sandler et al., 2018), of any shape."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import keras

from hornwork.models.backbones.resnet import Pyramid, batch_norm, convolve, non_local
from hornwork.ops.types import Tensor


class Stage(NamedTuple):
    expansion: int
    width: int
    blocks: int
    kernel_size: int


def _block(x: Tensor, stage: Stage, stride: int, name: str) -> Tensor:
    change = x
    if stage.expansion > 1:
        change = keras.ops.relu6(convolve(x, x.shape[-1] * stage.expansion, 1, 1, f"{name}_expand"))
    change = keras.layers.DepthwiseConv2D(
        stage.kernel_size, stride, "same", use_bias=False, name=f"{name}_depthwise"
    )(change)
    change = keras.ops.relu6(batch_norm(f"{name}_depthwise_norm")(change))
    change = convolve(change, stage.width, 1, 1, f"{name}_project")
    return x + change if stride == 1 and x.shape[-1] == stage.width else change


def mobilenet_pyramid(
    pixels: Tensor,
    side: int,
    stem_stride: int,
    width: int,
    stages: Sequence[Stage],
    non_local_after: Collection[int] = (),
) -> Pyramid:
    """Return MobileNetV2's feature maps, as `resnet_pyramid` does.

    The stem has `width` channels, and the last map is widened fourfold.
    """
    x = keras.layers.Rescaling(1 / 127.5, offset=-1, name="rescale")(pixels)
    x = keras.ops.relu6(convolve(x, width, max(stem_stride + 1, 3), stem_stride, "stem"))
    pyramid = {}
    for number, stage in enumerate(stages, 1):
        stride = stem_stride * 2 ** (number - 1)
        for block in range(1, stage.blocks + 1):
            step = 2 if number > 1 and block == 1 else 1
            x = _block(x, stage, step, f"stage{number}_block{block}")
        if number in non_local_after:
            x = non_local(x, number, side / stride)
        pyramid[stride] = x
    pyramid[stride] = keras.ops.relu6(convolve(x, 4 * x.shape[-1], 1, 1, "top"))
    return pyramid


def mobilenet_flops(
    size: tuple[int, int], stem_stride: int, width: int, stages: Sequence[Stage]
) -> int:
    """Return the convolutions' FLOPs for one image, counting two per multiply-add."""
    sides = [math.ceil(side / stem_stride) for side in size]
    total = math.prod(sides) * max(stem_stride + 1, 3) ** 2 * 3 * width
    for number, stage in enumerate(stages):
        for block in range(stage.blocks):
            hidden = width * stage.expansion
            total += math.prod(sides) * width * hidden if stage.expansion > 1 else 0
            sides = [math.ceil(side / 2) for side in sides] if number and not block else sides
            total += math.prod(sides) * hidden * (stage.kernel_size**2 + stage.width)
            width = stage.width
    return 2 * (total + math.prod(sides) * 4 * width**2)

"""Feature maps from the stages of another library's network."""

from collections.abc import Collection
from typing import Any

import keras

from hornwork.models.backbones.resnet import Pyramid, non_local
from hornwork.ops.types import Tensor


def staged_pyramid(
    network: keras.Model, ends: Pyramid, x: Tensor, side: int, non_local_after: Collection[int]
) -> Pyramid:
    """Run `network` on `x`, stage by stage. `ends` holds each stage's output in `network`."""
    start: Any = network.inputs[0]
    pyramid = {}
    for stage, (stride, end) in enumerate(sorted(ends.items()), 1):
        x = keras.Model(start, end, name=f"stage{stage}")(x)
        if stage in non_local_after:
            x = non_local(x, stage, side / stride)
        pyramid[stride], start = x, end
    return pyramid

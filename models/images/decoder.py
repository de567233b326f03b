"""A decoder from a network's feature maps to a map for each class or joint."""

from typing import Any

import keras

from hornwork.models.backbones.resnet import Pyramid, convolve
from hornwork.ops.types import Tensor


def top_down(pyramid: Pyramid, width: int, stride: int) -> tuple[Tensor, int]:
    """Merge the maps of `stride` or more (Lin et al., 2017). Return the result and its stride.

    The finest map that is used gets `width` channels, and each coarser one twice as many, up to
    four times. The image's sides must be multiples of the largest stride.
    """
    strides = sorted(x for x in pyramid if x >= stride)
    widths = {x: width * min(x // strides[0], 4) for x in strides}
    current = strides.pop()
    x = keras.ops.relu(convolve(pyramid[current], widths[current], 1, 1, "decoder_top"))
    for finer in reversed(strides):
        name, filters = f"decoder{finer}", widths[finer]
        x = keras.layers.UpSampling2D(current // finer)(convolve(x, filters, 1, 1, f"{name}_above"))
        x = keras.ops.relu(x + convolve(pyramid[finer], filters, 1, 1, f"{name}_side"))
        x, current = keras.ops.relu(convolve(x, filters, 3, 1, name)), finer
    return x, current


def add_fine_levels(pyramid: Pyramid, pixels: Tensor, stride: int, width: int) -> Pyramid:
    """Return the maps from `stride` up, computing missing fine ones from `pixels` (0 to 255)."""
    maps = {x: pyramid[x] for x in pyramid if x >= min(stride, max(pyramid))}
    x, step = keras.layers.Rescaling(1 / 127.5, offset=-1, name="details")(pixels), stride
    while stride < min(pyramid):
        x = keras.ops.relu(convolve(x, width, max(2 * step, 3), step, f"details{stride}"))
        maps[stride], stride, step, width = x, 2 * stride, 2, 2 * width
    return maps


def decode(pyramid: Pyramid, width: int, outputs: int, stride: int, **head: Any) -> Tensor:
    """Return float32 maps at `stride`. `head` holds options for the last layer."""
    x, current = top_down(pyramid, width, stride)
    # The last upsampling is learned. Keras' bilinear one cannot be traced with dynamic sizes.
    factor = current // stride
    return keras.layers.Conv2DTranspose(outputs, factor, factor, dtype="float32", **head)(x)

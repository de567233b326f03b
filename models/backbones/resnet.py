"""A small residual network (He et al., 2016) with optional non-local blocks."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

import keras

from hornwork.layers import GatedResidual, NonLocal
from hornwork.ops.types import Tensor

# A network's last feature map at each stride.
Pyramid: TypeAlias = dict[int, Tensor]

# The stem halves an image until its side is at most this, which bounds the cost of the stages.
_LARGEST_FIRST_STAGE = 56


def batch_norm(name: str, **options: str) -> keras.Layer:
    # Keras' momentum of 0.99 leaves stale statistics at the end of a short run.
    return keras.layers.BatchNormalization(momentum=0.9, name=name, **options)


def convolve(x: Tensor, filters: int, size: int, stride: int, name: str, **norm: str) -> Tensor:
    x = keras.layers.Conv2D(
        filters, size, stride, "same", use_bias=False, kernel_initializer="he_normal", name=name
    )(x)
    return batch_norm(f"{name}_norm", **norm)(x)


def non_local(x: Tensor, stage: int, side: float) -> Tensor:
    """Apply the non-local block that ends a stage. `side` is the map's size in training."""
    return NonLocal(sub_sample=side > 8, name=f"stage{stage}_non_local")(x)


def _block(x: Tensor, filters: int, stride: int, name: str, skip_alpha: float) -> Tensor:
    start = keras.Input(x.shape[1:], dtype=x.dtype) if skip_alpha else x
    change = keras.ops.relu(convolve(start, filters, 3, stride, f"{name}_first"))
    change = convolve(change, filters, 3, 1, f"{name}_second", gamma_initializer="zeros")
    kept = convolve(start, filters, stride, stride, f"{name}_shortcut") if stride > 1 else start
    if not skip_alpha:
        return keras.ops.relu(kept + change)
    shortcut = keras.Model(start, kept) if stride > 1 else None
    gated = GatedResidual(keras.Model(start, change), skip_alpha, shortcut, name=name)
    return keras.ops.relu(gated(x, return_gate=True)[0])


def gates(model: keras.Model, pixels: Tensor) -> Tensor:
    """Return a gated network's gates (batch, blocks) for these images."""
    gate_outputs = [x.output[1] for x in model.layers if isinstance(x, GatedResidual)]
    values = keras.Model(model.input, gate_outputs)(pixels, training=False)
    return keras.ops.stack(keras.tree.flatten(values), axis=1)


def default_stem_stride(side: int) -> int:
    stride = 1
    while side / stride > _LARGEST_FIRST_STAGE:
        stride *= 2
    return stride


def resnet_pyramid(
    pixels: Tensor,
    side: int,
    stem_stride: int,
    width: int,
    blocks: Sequence[int],
    non_local_after: Collection[int] = (),
    skip_alpha: float = 0.0,
) -> Pyramid:
    """Return the feature maps of RGB images from 0 to 255. `side` is their size in training.

    Stage n, counted from 1, has `blocks[n − 1]` blocks. Each stage after the first halves the
    side and doubles the channels, which start at `width`. With `skip_alpha`, every block has a
    gate, and `skip_alpha` times the fraction of blocks that run is added to the loss.
    """
    x = keras.layers.Rescaling(1 / 127.5, offset=-1, name="rescale")(pixels)
    stride = min(stem_stride, 2)
    x = keras.ops.relu(convolve(x, width, 2 * stride + 1, stride, "stem"))
    pyramid = {}
    while stride < stem_stride:
        pyramid[stride] = x
        x, stride = keras.layers.MaxPooling2D(3, 2, "same")(x), 2 * stride
    for stage, count in enumerate(blocks, 1):
        for block in range(1, count + 1):
            step = 2 if stage > 1 and block == 1 else 1
            name = f"stage{stage}_block{block}"
            x = _block(x, width * 2 ** (stage - 1), step, name, skip_alpha / sum(blocks))
        if stage in non_local_after:
            x = non_local(x, stage, side / stride)
        pyramid[stride], stride = x, 2 * stride
    return pyramid

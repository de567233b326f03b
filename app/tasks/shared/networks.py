"""Backbones from elsewhere: Keras' applications, keras-nlp's presets and users' files."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from hornwork.core import extras
from hornwork.core.errors import UserError
from hornwork.models.backbones.resnet import Pyramid
from hornwork.training.loading import load
from hornwork.training.sublayers import sublayers

STRIDES = (4, 8, 16, 32)
# Keras' own networks, and the layers at which their stages end.
APPLICATIONS = {
    "resnet50": ("ResNet50", "conv2_block3_out conv3_block4_out conv4_block6_out conv5_block3_out"),
    "mobilenet_v2": ("MobileNetV2", "block_2_add block_5_add block_12_add out_relu"),
}


def application(backbone: str) -> tuple[keras.Model, Pyramid, keras.Layer]:
    name, ends = APPLICATIONS[backbone]
    network = getattr(keras.applications, name)(
        include_top=False, weights=None, input_shape=(None, None, 3)
    )
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.9  # As in `batch_norm`.
    outputs = [network.get_layer(end).output for end in ends.split()]
    rescale = keras.layers.Rescaling(1 / 127.5, offset=-1, name="rescale")
    return network, dict(zip(STRIDES, outputs, strict=True)), rescale


def preset(
    backbone: str, size: tuple[int, int] | None, built_in: Sequence[str]
) -> tuple[keras.Model, Pyramid, keras.Layer]:
    purpose = f" for images of {size[0]} × {size[1]}" if size else " for images of any size"
    with extras.loading_preset("--backbone", backbone, built_in, purpose) as hub:
        converter = hub.layers.ImageConverter.from_preset(backbone)
        shape = (*(size or (None, None)), 3)
        network = hub.models.Backbone.from_preset(backbone, image_shape=shape)
    if converter is None:
        raise UserError(
            f"keras-nlp has no image converter for --backbone={backbone}, so its "
            "normalisation is unknown. Use one of keras-nlp's own presets, or one of timm's."
        )
    levels = getattr(network, "pyramid_outputs", {})
    scale, offset = (
        np.asarray(default if x is None else x, float).tolist()
        for x, default in [(converter.scale, 1), (converter.offset, 0)]
    )
    rescale = keras.layers.Rescaling(scale, offset, name="rescale")
    return network, {2 ** int(name[1:]): x for name, x in levels.items()}, rescale


def from_file(path: str, pixels: Any, size: tuple[int, int]) -> Pyramid:
    """The outputs for `pixels`, which have that `size` in training. A vector is a map of 1 × 1."""
    network = load(path, compile=False)
    for layer in sublayers(network):  # It computes, and is stored, as the rest of the model.
        layer.dtype_policy = keras.config.dtype_policy()
    network.name, is_free = "own_backbone", pixels.shape[1] is None
    shapes = [tuple(x.shape[1:]) for x in getattr(network, "inputs", None) or ()]
    if shapes not in ([(None, None, 3)], [pixels.shape[1:]]):
        other = "" if is_free else f", or by --image_size of {pixels.shape[1:]}"
        raise UserError(f"{path} must have one Input of (None, None, 3){other}. It has {shapes}.")

    def outputs(x: Any) -> list:
        return keras.tree.flatten(network(x))

    maps = {}
    for sized, x in zip(outputs(keras.Input((*size, 3))), outputs(pixels), strict=True):
        if len(x.shape) == 2 and not is_free:
            sized = x = keras.layers.Reshape((1, 1, -1))(x)
        stride = -(-size[0] // sized.shape[1]) if len(x.shape) == 4 else 0
        if not stride or stride in maps or (is_free and STRIDES[-1] % stride):
            raise UserError(
                f"{path} gives {sized.shape[1:]} for images of {size}. Its outputs must be "
                "feature maps, each with its own stride of 1, 2, 4, 8, 16 or 32."
            )
        maps[stride] = x
    return maps

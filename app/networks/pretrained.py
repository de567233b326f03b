"""External backbones: Keras applications, keras-nlp presets and .keras files."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from hornwork.core import extras
from hornwork.core.errors import UserError
from hornwork.models.backbones.resnet import Pyramid
from hornwork.models.backbones.vision_transformer import is_vision_transformer
from hornwork.ops.sublayers import sublayers
from hornwork.training.loading import load

STRIDES = (4, 8, 16, 32)
_SIDE_TO_MEASURE = 256
FILE_BACKBONE_NAME = "own_backbone"
_IMAGE_PROCESSOR = "preprocessor_config.json"
# Each Keras application's class name, and the layers at which its stages end.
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
) -> tuple[keras.Model, Pyramid]:
    purpose = f" for images of {size[0]} × {size[1]}" if size else " for images of any size"
    shape = (*(size or (None, None)), 3)
    with extras.loading_preset("--backbone", backbone, built_in, purpose) as hub:
        network = hub.models.Backbone.from_preset(backbone)
        if is_vision_transformer(network):
            return network, {}
        if [len(x.shape) for x in network.inputs] != [4]:
            raise ValueError(f"A {type(network).__name__} does not take images alone.")
        if network.inputs[0].shape[1:] not in (shape, (None, None, 3)):
            network = hub.models.Backbone.from_preset(backbone, image_shape=shape)
    return network, _by_stride(network, list(getattr(network, "pyramid_outputs", {}).values()))


def _by_stride(network: keras.Model, levels: list) -> Pyramid:
    """Key the levels by measured stride, as names may be wrong. A stride's last level wins."""
    if not levels:
        return {}
    side = network.inputs[0].shape[1] or _SIDE_TO_MEASURE
    shape = [size or side for size in network.inputs[0].shape[1:]]
    sized = keras.tree.flatten(keras.Model(network.inputs[0], levels)(keras.Input(shape)))
    maps = [
        (x.shape[1], level) for x, level in zip(sized, levels, strict=True) if len(x.shape) == 4
    ]
    return {2 ** round(math.log2(side / rows)): level for rows, level in maps}


def normalization(backbone: str, mean: Sequence[float], std: Sequence[float]) -> keras.Layer:
    """Return the layer that scales pixels of 0 to 255 for a preset, by the flags or its config."""
    if mean:
        scale, offset = _scale_and_offset(mean, std)
    else:
        with extras.loading_preset("--backbone", backbone, (), "'s normalization") as hub:
            scaling = _converter_scaling(hub, backbone) or _image_processor_scaling(backbone)
        if not scaling:
            raise UserError(
                f"--backbone={backbone} does not specify its input normalization. Give "
                "--pixel_mean and --pixel_std."
            )
        scale, offset = scaling
    scale, offset = (np.asarray(x, float).tolist() for x in (scale, offset))
    return keras.layers.Rescaling(scale, offset, name="rescale")


def _scale_and_offset(mean: Any, std: Any, unit: float = 1 / 255) -> tuple[Any, Any]:
    return np.divide(unit, std), -np.divide(mean, std)


def _converter_scaling(hub: Any, backbone: str) -> tuple[Any, Any] | None:
    with contextlib.suppress(FileNotFoundError):
        if converter := hub.layers.ImageConverter.from_preset(backbone):
            scale, offset = converter.scale, converter.offset
            return 1 if scale is None else scale, 0 if offset is None else offset
    return None


def _image_processor_scaling(backbone: str) -> tuple[Any, Any] | None:
    """Read a Hugging Face image processor's scaling, which keras-nlp ignores for most networks."""
    if (config := extras.transformers_config(backbone, _IMAGE_PROCESSOR)) is None:
        return None
    unit = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    if not config.get("do_normalize", True):
        return unit, 0
    if "image_mean" not in config or "image_std" not in config:
        return None
    return _scale_and_offset(config["image_mean"], config["image_std"], unit)


def from_file(path: str, pixels: Any, size: tuple[int, int]) -> Pyramid:
    """Return a saved network's feature maps for `pixels`, whose size in training is `size`.

    A vector output becomes a 1 × 1 map.
    """
    network = load(path, compile=False)
    for layer in sublayers(network):  # Use the same precision as the rest of the model.
        layer.dtype_policy = keras.config.dtype_policy()
    network.name, any_size = FILE_BACKBONE_NAME, pixels.shape[1] is None
    shapes = [tuple(x.shape[1:]) for x in getattr(network, "inputs", None) or ()]
    if shapes not in ([(None, None, 3)], [pixels.shape[1:]]):
        other = "" if any_size else f" or, to match --image_size, {pixels.shape[1:]}"
        raise UserError(
            f"{path} must have one Input of shape (None, None, 3){other}. It has {shapes}."
        )

    def outputs(x: Any) -> list:
        return keras.tree.flatten(network(x))

    maps = {}
    for sized, x in zip(outputs(keras.Input((*size, 3))), outputs(pixels), strict=True):
        if len(x.shape) == 2 and not any_size:
            sized = x = keras.layers.Reshape((1, 1, -1))(x)
        stride = -(-size[0] // sized.shape[1]) if len(x.shape) == 4 else 0
        if not stride or stride in maps or (any_size and STRIDES[-1] % stride):
            raise UserError(
                f"{path} outputs shape {sized.shape[1:]} for images of {size}. Its outputs must be "
                "feature maps, each with its own stride of 1, 2, 4, 8, 16 or 32."
            )
        maps[stride] = x
    return maps

"""The image backbone: its flags, and the feature maps or pooled features that it computes."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.flags.fields import FlagError, Flags, Size, flag, sides
from hornwork.flags.files import as_text
from hornwork.models.backbones import mobilenet
from hornwork.models.backbones.convnet import convnet_pyramid
from hornwork.models.backbones.mobilenet import Stage, mobilenet_pyramid
from hornwork.models.backbones.resnet import Pyramid, default_stem_stride, non_local, resnet_pyramid
from hornwork.models.backbones.staged import staged_pyramid
from hornwork.models.backbones.vision_transformer import (
    VisionTransformer,
    is_vision_transformer,
    patch_size,
)
from hornwork.networks import pretrained

# The backbones whose size is set by --width and --blocks.
_ADJUSTABLE = ("resnet", "convnet", "mobilenet")
_RESNETS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
BUILT_IN = (*_ADJUSTABLE, *_RESNETS, *pretrained.APPLICATIONS)
NATIVE_RESNETS = ("resnet", *_RESNETS)
POOL = "pool"
_SQRT_EPSILON = 0.01  # An exact square root has an infinite slope at 0.


def _is_file(backbone: str) -> bool:
    return backbone.lower().endswith(".keras")


def check_stride_divides(image_size: Size, stride: int) -> None:
    """Refuse a size that a decoder cannot restore by doubling the feature map's sides."""
    if any(side % stride for side in sides(image_size)):
        raise FlagError(
            f"--image_size must be a multiple of the network's stride, {stride}, not "
            f"{as_text(image_size)}."
        )


def square_size(default: int) -> Any:
    """Return the --image_size flag for a network that takes only square images."""
    return flag(default, "The side of the square images in training.", at_least=8, at_most=1024)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone(Flags):
    image_size: Size = flag(
        64,
        "The size of the images in training: a square's side, or HEIGHT,WIDTH.",
        at_least=8,
        at_most=1024,
    )
    backbone: str = flag(
        "resnet",
        f"The feature extractor. Untrained: {', '.join(BUILT_IN)}. Or a pretrained keras-nlp image "
        "preset, such as hf://timm/resnet18.a1_in1k. Or your own .keras file. If you describe no "
        "network, classify, identify, segment and keypoints fine-tune a pretrained one.",
        is_path=_is_file,
    )
    width: int = flag(32, "The first stage's channels in resnet, convnet or mobilenet.", at_least=1)
    blocks: tuple[int, ...] = flag(
        (1, 1, 1), "The blocks in each stage of resnet, convnet or mobilenet.", at_least=1
    )
    expansions: tuple[int, ...] = flag(
        (), "The expansion ratio of each mobilenet stage. Empty means 6.", at_least=1
    )
    widths: tuple[int, ...] = flag(
        (), "The channels of each mobilenet stage. Empty doubles --width per stage.", at_least=1
    )
    kernel_sizes: tuple[int, ...] = flag(
        (), "The kernel size of each mobilenet stage. Empty means 3.", at_least=1
    )
    stem_stride: int = flag(
        0,
        "The first stage's stride in resnet, resnet18, resnet34, convnet or mobilenet. 0 chooses "
        "it from --image_size.",
        at_least=0,
    )
    stages: int = flag(0, "Use only the backbone's first N stages. 0 uses all.", at_least=0)
    non_local_after: tuple[int, ...] = flag(
        (), "The stages, counted from 1, that end in a non-local block.", at_least=1
    )
    pixel_mean: tuple[float, ...] = flag(
        (), "The RGB mean (0 to 1) that a preset backbone subtracts. Empty uses the preset's."
    )
    pixel_std: tuple[float, ...] = flag((), "The RGB standard deviation for --pixel_mean.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_normalization(self)
        if not self.blocks:
            raise FlagError("--blocks must name at least one stage.")
        if self.stem_stride not in (0, 1, 2, 4, 8):
            raise FlagError(f"--stem_stride must be 0, 1, 2, 4 or 8, not {self.stem_stride}.")
        if self.backbone in _ADJUSTABLE:
            _check_stages(self, len(self.blocks), "--blocks")
        for name in (x for x in ("expansions", "widths", "kernel_sizes") if getattr(self, x)):
            if self.backbone != "mobilenet":
                raise FlagError(f"--{name} needs --backbone=mobilenet, not {self.backbone}.")
            if len(getattr(self, name)) != len(self.blocks):
                raise FlagError(f"--{name} must name {len(self.blocks)} stages, as --blocks does.")


def _check_normalization(flags: Backbone) -> None:
    if not (flags.pixel_mean or flags.pixel_std):
        return
    if flags.backbone in BUILT_IN or _is_file(flags.backbone):
        raise FlagError(f"--pixel_mean is for a preset, not for --backbone={flags.backbone}.")
    if {len(flags.pixel_mean), len(flags.pixel_std)} - {1, 3}:
        raise FlagError("--pixel_mean and --pixel_std must each have one value or three.")
    if max(*flags.pixel_mean, *flags.pixel_std) > 1:
        raise FlagError("--pixel_mean and --pixel_std are for pixels from 0 to 1. Divide by 255.")


def _check_stages(flags: Backbone, stages: int, source: str) -> None:
    if flags.stages > stages:
        raise FlagError(f"--stages is {flags.stages}, but {source} has {stages}.")
    if flags.stages:
        stages, source = flags.stages, "--stages"
    if max(flags.non_local_after, default=0) > stages:
        raise FlagError(
            f"--non_local_after names stage {max(flags.non_local_after)}, but {source} has "
            f"{stages}. Give --non_local_after= for none."
        )


def _blocks(flags: Backbone) -> tuple[int, ...]:
    """Return the blocks per stage, or () if the backbone is not implemented by Hornwork."""
    blocks = flags.blocks if flags.backbone in _ADJUSTABLE else _RESNETS.get(flags.backbone, ())
    return blocks[: flags.stages or None]


def _square_side(flags: Backbone) -> int:
    """Return the side of a square with as many pixels as --image_size, and so the same cost."""
    return math.isqrt(math.prod(sides(flags.image_size)))


def _stem_stride(flags: Backbone) -> int:
    return flags.stem_stride or default_stem_stride(_square_side(flags))


def _mobile_stages(flags: Backbone) -> list[Stage]:
    count = len(flags.blocks)
    widths = flags.widths or [flags.width * 2**n for n in range(count)]
    expansions, kernel_sizes = flags.expansions or [6] * count, flags.kernel_sizes or [3] * count
    return list(map(Stage, expansions, widths, _blocks(flags), kernel_sizes))


def mobilenet_flops(flags: Backbone) -> int:
    size, stages = sides(flags.image_size), _mobile_stages(flags)
    return mobilenet.mobilenet_flops(size, _stem_stride(flags), flags.width, stages)


def largest_stride(flags: Backbone) -> int:
    if blocks := _blocks(flags):
        return _stem_stride(flags) * 2 ** (len(blocks) - 1)
    if _is_file(flags.backbone):
        return pretrained.STRIDES[-1]
    return pretrained.STRIDES[: flags.stages or None][-1]


def features(
    flags: Backbone,
    any_size: bool = False,
    skip_alpha: float = 0.0,
    pooling: str = "",
    patch_stride: int = 0,
) -> tuple[Any, Pyramid]:
    """Return the symbolic input, of pixels from 0 to 255, and the feature maps by stride.

    `pooling` says how the last map becomes a vector, and is empty if a decoder follows.
    """
    side, size = _square_side(flags), None if any_size else sides(flags.image_size)
    pixels = keras.Input((*(size or (None, None)), 3), name="pixels")
    if flags.backbone in BUILT_IN or _is_file(flags.backbone):
        _check_no_patches(flags, patch_stride)
    if blocks := _blocks(flags):
        _check_stages(flags, len(blocks), flags.backbone)
        width = flags.width if flags.backbone in _ADJUSTABLE else 64
        stem, after = (pixels, side, _stem_stride(flags), width), flags.non_local_after
        if flags.backbone == "mobilenet":
            return pixels, mobilenet_pyramid(*stem, _mobile_stages(flags), after)
        if flags.backbone == "convnet":
            return pixels, convnet_pyramid(*stem, blocks, after)
        return pixels, resnet_pyramid(*stem, blocks, after, skip_alpha)

    if _is_file(flags.backbone):
        return pixels, _file_maps(flags, pixels)
    if flags.backbone in pretrained.APPLICATIONS:
        network, ends, rescale = pretrained.application(flags.backbone)
    else:
        network, ends = pretrained.preset(flags.backbone, size, BUILT_IN)
        rescale = pretrained.normalization(flags.backbone, flags.pixel_mean, flags.pixel_std)
    if is_vision_transformer(network):
        return pixels, _transformer_maps(flags, network, rescale(pixels), pooling, patch_stride)
    _check_no_patches(flags, patch_stride)
    _check_stages(flags, len(ends) or 1, flags.backbone)
    if ends := dict(sorted(ends.items())[: flags.stages or None]):
        return pixels, staged_pyramid(network, ends, rescale(pixels), side, flags.non_local_after)
    return pixels, _single_map(flags, network, rescale(pixels))


def pooled_features(flags: Backbone, pooling: str, skip_alpha: float = 0.0) -> tuple[Any, Any]:
    """Return the symbolic input and a feature vector for each image."""
    pixels, pyramid = features(flags, skip_alpha=skip_alpha, pooling=pooling)
    maps = [pyramid[stride] for stride in sorted(pyramid)]
    if pooling == "flatten":
        return pixels, keras.layers.Flatten(name=POOL)(maps[-1])
    if pooling == "average" or len(maps) == 1:
        return pixels, keras.layers.GlobalAveragePooling2D(name=POOL)(maps[-1])
    # The last stage is specialized to the pretraining classes. The square root keeps a few
    # strong features from drowning the rest (Perronnin, Sánchez and Mensink, 2010).
    means = [keras.layers.GlobalAveragePooling2D()(x) for x in maps[-2:]]
    roots = [x * keras.ops.rsqrt(keras.ops.abs(x) + _SQRT_EPSILON) for x in means]
    return pixels, keras.layers.Concatenate(name=POOL)(roots)


def _check_no_patches(flags: Backbone, patch_stride: int) -> None:
    if patch_stride:
        raise FlagError(f"--patch_stride needs a vision transformer, not {flags.backbone}.")


def _transformer_maps(
    flags: Backbone, network: keras.Model, x: Any, pooling: str, patch_stride: int
) -> Pyramid:
    if flags.stages > 1:
        raise FlagError(f"--stages cannot shorten {flags.backbone}, a vision transformer.")
    patch, any_size = patch_size(network), x.shape[1] is None
    # A decoder upsamples by 2, so it needs a stride that is a power of 2.
    stride = patch_stride or (patch if pooling else 2 ** math.ceil(math.log2(patch)))
    *earlier, last, token = VisionTransformer(network, stride, name="vision_transformer")(x)
    if pooling == "transfer":
        if flags.non_local_after:
            logger.info(
                "Not using --non_local_after: --pooling=transfer takes the class token alone."
            )
        return {_square_side(flags): token}
    pyramid = {
        stride: non_local(last, 1, _square_side(flags) / stride) if flags.non_local_after else last
    }
    if any_size and not patch_stride:
        # Masks need finer maps, so upsample those of earlier blocks (Ranftl et al., 2021).
        for factor, x in [(2, earlier[-1]), (4, earlier[-2])]:
            if factor < stride:
                pyramid[stride // factor] = keras.layers.UpSampling2D(factor)(x)
    return pyramid


def _file_maps(flags: Backbone, pixels: Any) -> Pyramid:
    """Return the feature maps of a .keras file. Each of its outputs counts as a stage."""
    maps = pretrained.from_file(flags.backbone, pixels, sides(flags.image_size))
    _check_stages(flags, len(maps), flags.backbone)
    stages = enumerate(sorted(maps.items())[: flags.stages or None], 1)
    return {
        stride: non_local(x, n, _square_side(flags) / stride) if n in flags.non_local_after else x
        for n, (stride, x) in stages
    }


def _single_map(flags: Backbone, network: keras.Model, x: Any) -> Pyramid:
    """Return the one feature map of a network that exposes no stages."""
    network.name = "stage1"
    x = network(keras.tree.pack_sequence_as(network.input, [x]))
    if len(x.shape) == 3 and (patch := getattr(network, "patch_size", None)):
        rows, columns = (np.array(sides(flags.image_size)) // patch).tolist()
        x = keras.layers.Reshape((rows, columns, -1))(x[:, -rows * columns :])  # Class tokens lead.
    if len(x.shape) != 4 or x.shape[1] is None:
        raise UserError(f"--backbone={flags.backbone} gives no feature map for this task.")
    stride = math.ceil(sides(flags.image_size)[0] / x.shape[1])
    return {stride: non_local(x, 1, x.shape[1]) if flags.non_local_after else x}

"""The network that turns pixels into feature maps, for every task that looks at images."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np

from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, Flags, flag
from hornwork.models.backbones.convnet import convnet_pyramid
from hornwork.models.backbones.mobilenet import Stage, mobilenet_flops, mobilenet_pyramid
from hornwork.models.backbones.resnet import Pyramid, default_stem_stride, non_local, resnet_pyramid
from hornwork.models.backbones.staged import staged_pyramid
from hornwork.tasks import networks

# Those whose size is set by --width and --blocks.
_ADJUSTABLE = ("resnet", "convnet", "mobilenet")
_RESNETS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
BUILT_IN = (*_ADJUSTABLE, *_RESNETS, *networks.APPLICATIONS)


def check_stride_divides(image_size: int, stride: int) -> None:
    """A decoder can only double a map's side."""
    if image_size % stride:
        raise FlagError(
            f"--image_size must be a multiple of the network's stride, {stride}, not {image_size}."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone(Flags):
    image_size: int = flag(
        64, "The side of the square images in training.", at_least=8, at_most=1024
    )
    backbone: str = flag(
        "resnet",
        f"Untrained: {', '.join(BUILT_IN)}. Or a keras-nlp image preset with its weights, such as "
        "hf://timm/resnet18.a1_in1k. Or a .keras file of your own.",
    )
    width: int = flag(32, "For resnet, convnet and mobilenet, the first channels.", at_least=1)
    blocks: tuple[int, ...] = flag(
        (1, 1, 1), "For resnet, convnet and mobilenet, each stage's blocks.", at_least=1
    )
    expansions: tuple[int, ...] = flag((), "For mobilenet, each stage's; or else 6.", at_least=1)
    widths: tuple[int, ...] = flag(
        (), "For mobilenet, each stage's channels; or else they double.", at_least=1
    )
    kernel_sizes: tuple[int, ...] = flag((), "For mobilenet, each stage's; or else 3.", at_least=1)
    stem_stride: int = flag(
        0,
        "For those three and ResNets up to 34, the first stage's stride. 0 goes by the size.",
        at_least=0,
    )
    stages: int = flag(0, "Above 0, use only this many of the backbone's stages.", at_least=0)
    non_local_after: tuple[int, ...] = flag(
        (), "The stages, counted from 1, that end in a non-local block.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.blocks:
            raise FlagError("--blocks must name at least one stage.")
        if self.stem_stride not in (0, 1, 2, 4, 8):
            raise FlagError(f"--stem_stride must be 0, 1, 2, 4 or 8, not {self.stem_stride}.")
        if self.backbone in _ADJUSTABLE:
            self._check_stages(len(self.blocks), "--blocks")
        for name in (x for x in ("expansions", "widths", "kernel_sizes") if getattr(self, x)):
            if self.backbone != "mobilenet":
                raise FlagError(f"--{name} needs --backbone=mobilenet, not {self.backbone}.")
            if len(getattr(self, name)) != len(self.blocks):
                raise FlagError(f"--{name} must name {len(self.blocks)} stages, as --blocks does.")

    def _check_stages(self, stages: int, source: str) -> None:
        if self.stages > stages:
            raise FlagError(f"--stages is {self.stages}, but {source} has {stages}.")
        if self.stages:
            stages, source = self.stages, "--stages"
        if max(self.non_local_after, default=0) > stages:
            raise FlagError(
                f"--non_local_after names stage {max(self.non_local_after)}, but {source} has "
                f"{stages}. Give --non_local_after= for none."
            )

    def _blocks(self) -> tuple[int, ...]:
        """Empty unless the backbone is one of Hornwork's own."""
        blocks = self.blocks if self.backbone in _ADJUSTABLE else _RESNETS.get(self.backbone, ())
        return blocks[: self.stages or None]

    def _stem_stride(self) -> int:
        return self.stem_stride or default_stem_stride(self.image_size)

    def _mobile_stages(self) -> list[Stage]:
        count = len(self.blocks)
        widths = self.widths or [self.width * 2**n for n in range(count)]
        expansions, kernel_sizes = self.expansions or [6] * count, self.kernel_sizes or [3] * count
        return list(map(Stage, expansions, widths, self._blocks(), kernel_sizes))

    def mobilenet_flops(self) -> int:
        stages = self._mobile_stages()
        return mobilenet_flops(self.image_size, self._stem_stride(), self.width, stages)

    @property
    def is_file(self) -> bool:
        return self.backbone.lower().endswith(".keras")

    @property
    def is_own_resnet(self) -> bool:
        return self.backbone in ("resnet", *_RESNETS)

    @property
    def largest_stride(self) -> int:
        if blocks := self._blocks():
            return self._stem_stride() * 2 ** (len(blocks) - 1)
        if self.is_file:
            return networks.STRIDES[-1]
        return networks.STRIDES[: self.stages or None][-1]

    def check_size_divides(self) -> None:
        check_stride_divides(self.image_size, self.largest_stride)

    def features(self, any_size: bool = False, skip_alpha: float = 0.0) -> tuple[Any, Pyramid]:
        """The network's symbolic input, of pixels from 0 to 255, and its feature maps."""
        side, size = self.image_size, None if any_size else self.image_size
        pixels = keras.Input((size, size, 3), name="pixels")
        if blocks := self._blocks():
            self._check_stages(len(blocks), self.backbone)
            width = self.width if self.backbone in _ADJUSTABLE else 64
            stem, after = (pixels, side, self._stem_stride(), width), self.non_local_after
            if self.backbone == "mobilenet":
                return pixels, mobilenet_pyramid(*stem, self._mobile_stages(), after)
            if self.backbone == "convnet":
                return pixels, convnet_pyramid(*stem, blocks, after)
            return pixels, resnet_pyramid(*stem, blocks, after, skip_alpha)

        if self.is_file:
            return pixels, self._own_maps(pixels)
        if self.backbone in networks.APPLICATIONS:
            network, ends, rescale = networks.application(self.backbone)
        else:
            network, ends, rescale = networks.preset(self.backbone, size, BUILT_IN)
        self._check_stages(len(ends) or 1, self.backbone)
        if ends := dict(sorted(ends.items())[: self.stages or None]):
            return pixels, staged_pyramid(
                network, ends, rescale(pixels), side, self.non_local_after
            )
        return pixels, self._single_map(network, rescale(pixels))

    def _own_maps(self, pixels: Any) -> Pyramid:
        """Each output of the user's network counts as a stage."""
        maps = networks.from_file(self.backbone, pixels, self.image_size)
        self._check_stages(len(maps), self.backbone)
        stages = enumerate(sorted(maps.items())[: self.stages or None], 1)
        return {
            stride: non_local(x, n, self.image_size / stride) if n in self.non_local_after else x
            for n, (stride, x) in stages
        }

    def _single_map(self, network: keras.Model, x: Any) -> Pyramid:
        """Of a network that names no stages, such as a vision transformer."""
        x = network(keras.tree.pack_sequence_as(network.input, [x]))
        if len(x.shape) == 3 and (patch := getattr(network, "patch_size", None)):
            side = self.image_size // int(np.min(patch))
            x = keras.layers.Reshape((side, side, -1))(x[:, -(side**2) :])  # Class tokens lead.
        if len(x.shape) != 4 or x.shape[1] is None:
            raise UserError(f"--backbone={self.backbone} gives no feature map for this task.")
        stride = math.ceil(self.image_size / x.shape[1])
        return {stride: non_local(x, 1, x.shape[1]) if self.non_local_after else x}

"""Fine-tuning a backbone: frozen layers and per-stage learning rates."""

import collections
import dataclasses
import re

import keras

from hornwork.flags.fields import FlagError, flag
from hornwork.layers import NonLocal
from hornwork.models.backbones.vision_transformer import VisionTransformer
from hornwork.networks import pretrained
from hornwork.networks.backbone import Backbone
from hornwork.ops.sublayers import sublayers


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuning(Backbone):
    head_first: bool = flag(
        False, "Before training, fit only the head on features that are computed once."
    )
    freeze_stages: int = flag(0, "Freeze the backbone's first N stages.", at_least=0)
    freeze_norms: bool = flag(False, "Freeze the backbone's batch normalization layers.")
    backbone_rate: float = flag(
        1.0, "The backbone's multiplier of --learning_rate. 0 freezes it.", at_least=0, at_most=1
    )
    layer_decay: float = flag(
        1.0, "Each backbone stage's learning rate relative to the next.", above=0, at_most=1
    )


def lr_multipliers(options: FineTuning, model: keras.Model) -> list[tuple[keras.Layer, float]]:
    """Return each backbone layer of `model` with its learning rate multiplier."""
    stages = _stages(model)
    if options.freeze_stages > len(stages):
        raise FlagError(
            f"--freeze_stages is {options.freeze_stages}, but {options.backbone} has {len(stages)}."
        )
    multipliers = []
    for number, layers in enumerate(stages, 1):
        factor = options.backbone_rate * options.layer_decay ** (len(stages) - number)
        multipliers += [(x, 0.0 if number <= options.freeze_stages else factor) for x in layers]
        if options.freeze_norms:
            inner = [x for layer in layers for x in sublayers(layer)]
            multipliers += [
                (x, 0.0) for x in inner if isinstance(x, keras.layers.BatchNormalization)
            ]
    return multipliers


def _stages(model: keras.Model) -> list[list[keras.Layer]]:
    """Return the backbone's layers by stage, without non-local blocks, which may be untrained."""
    stages = collections.defaultdict(list)
    for layer in model.layers:
        if isinstance(layer, VisionTransformer):
            return layer.stages()
        if layer.name == pretrained.FILE_BACKBONE_NAME:
            return _by_outputs(layer)
        if (match := re.match(r"stem|stage(\d+)", layer.name)) and not isinstance(layer, NonLocal):
            stages[int(match[1] or 1)].append(layer)
    return [stages[number] for number in sorted(stages)]


def _by_outputs(network: keras.Model) -> list[list[keras.Layer]]:
    """Return a stage for each output: the layers that it needs and no shallower output needs."""
    if len(network.outputs) == 1:
        return [[network]]
    needed = sorted((keras.Model(network.inputs, x).layers for x in network.outputs), key=len)
    earlier = [{id(x) for layers in needed[:n] for x in layers} for n in range(len(needed))]
    return [
        [x for x in stage if id(x) not in ids] for stage, ids in zip(needed, earlier, strict=True)
    ]

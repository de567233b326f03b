"""Which weights of a pretrained backbone learn, and how fast."""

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
        False, "Before the epochs, fit the head alone, on features that are computed once."
    )
    freeze_stages: int = flag(
        0, "How many of the backbone's stages, from the first on, do not learn.", at_least=0
    )
    freeze_norms: bool = flag(False, "Keep the backbone's batch norms as they are.")
    backbone_rate: float = flag(
        1.0, "The backbone's share of --learning_rate. 0 freezes it.", at_least=0, at_most=1
    )
    layer_decay: float = flag(
        1.0, "Each stage of the backbone has this share of the next one's rate.", above=0, at_most=1
    )


def lr_multipliers(options: FineTuning, model: keras.Model) -> list[tuple[keras.Layer, float]]:
    """Return each backbone layer of `model` with its share of the learning rate."""
    stages = _stages(model)
    if options.freeze_stages > len(stages):
        raise FlagError(
            f"--freeze_stages is {options.freeze_stages}, but {options.backbone} has {len(stages)}."
        )
    scales = []
    for number, layers in enumerate(stages, 1):
        scale = options.backbone_rate * options.layer_decay ** (len(stages) - number)
        scales += [(x, 0.0 if number <= options.freeze_stages else scale) for x in layers]
        if options.freeze_norms:
            inner = [x for layer in layers for x in sublayers(layer)]
            scales += [(x, 0.0) for x in inner if isinstance(x, keras.layers.BatchNormalization)]
    return scales


def _stages(model: keras.Model) -> list[list[keras.Layer]]:
    """The backbone's layers. A non-local block is not among them, since it may be new."""
    stages = collections.defaultdict(list)
    for layer in model.layers:
        if isinstance(layer, VisionTransformer):
            return layer.stages()
        if layer.name == pretrained.OWN_NAME:
            return _by_outputs(layer)
        if (match := re.match(r"stem|stage(\d+)", layer.name)) and not isinstance(layer, NonLocal):
            stages[int(match[1] or 1)].append(layer)
    return [stages[number] for number in sorted(stages)]


def _by_outputs(network: keras.Model) -> list[list[keras.Layer]]:
    """A stage is the layers that an output needs, and no output with fewer does."""
    if len(network.outputs) == 1:
        return [[network]]
    needed = sorted((keras.Model(network.inputs, x).layers for x in network.outputs), key=len)
    earlier = [{id(x) for layers in needed[:n] for x in layers} for n in range(len(needed))]
    return [[x for x in own if id(x) not in ids] for own, ids in zip(needed, earlier, strict=True)]

"""A backbone trained on cross-entropy, or with a hierarchy on the semantic softmax."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.outputs import Outputs
from hornwork.data import folders, splits
from hornwork.data.images import layouts
from hornwork.data.images.augment import Augmentation, augment
from hornwork.data.images.image_set import ImageSet
from hornwork.flags.fields import LATER, FlagError, flag
from hornwork.models.backbones.resnet import gates
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Endpoint, Portable
from hornwork.tasks.classify import mixing
from hornwork.tasks.shared import backbone, classification, endpoints
from hornwork.tasks.shared.backbone import Backbone
from hornwork.tasks.shared.classification import Classifier, Logits, Metadata
from hornwork.training import inference


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classify(Backbone, Augmentation, Classifier):
    """Sorts images into classes."""

    rand_augment: float = flag(0.0, "RandAugment's magnitude. 0 is none.", at_least=0, at_most=1)
    cutout: float = flag(
        0.0, "Hide a random square with this share of the image's side.", at_least=0, at_most=1
    )
    mixup: float = flag(0.0, "MixUp's α, for blending pairs of images. 0 is none.", at_least=0)
    cutmix: float = flag(
        0.0, "CutMix's α. 0 is none. With --mixup too, each batch gets one.", at_least=0, at_most=1
    )
    flip_average: bool = flag(False, "Average with the mirror image's result.", also_for=LATER)
    skip_alpha: float = flag(
        0.0, "Above 0, a ResNet learns to skip blocks. Computing all adds this loss.", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skip_alpha and self.backbone not in backbone.OWN_RESNETS:
            raise FlagError(
                f"--skip_alpha needs --backbone=resnet, resnet18 or resnet34, not {self.backbone}."
            )

    def _load(self, entries: Sequence[folders.Entry]) -> ImageSet:
        return ImageSet.load(entries, self.image_size, self.skip_bad_files)

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, Metadata]:
        return classification.read_training(self, layouts.CLASS_FOLDERS, self._load, seed)

    def read_validation(self, data: str, facts: Metadata) -> ImageSet:
        return self._load(splits.files_to_score(layouts.CLASS_FOLDERS, data, self.data, facts))

    def build_model(self, facts: Metadata) -> keras.Model:
        pixels, features = backbone.last_features(self, self.skip_alpha)
        x = keras.layers.GlobalAveragePooling2D(name="pool")(features)
        return classification.with_head(pixels, x, facts)

    def objective(self, facts: Metadata) -> dict[str, Any]:
        return classification.objective(self, facts)

    def training_batch(
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator, facts: Metadata
    ) -> tuple:
        pixels = augment(self, examples.pixels(indices), rng)
        if self.rand_augment or self.cutout:
            pixels = mixing.distortion(self.rand_augment, self.cutout)(pixels).numpy()
        targets = classification.one_hot(examples.labels[indices], facts)
        return mixing.mix(pixels, targets, self.mixup, self.cutmix, rng)

    def _forward(self, call: Call, model: keras.Model, pixels: Any) -> Any:
        logits = call(model, pixels)
        return (logits + call(model, pixels[:, :, ::-1])) / 2 if self.flip_average else logits

    def _logits(self, model: keras.Model, examples: ImageSet) -> Logits:
        def logits(rows: np.ndarray) -> np.ndarray:
            return self._forward(inference.call, model, examples.floats(rows))

        return inference.batches(logits, len(examples), self.batch_size)

    def score(self, model: keras.Model, examples: ImageSet, facts: Metadata) -> dict[str, float]:
        def is_computed(rows: np.ndarray) -> np.ndarray:
            return inference.call(model, examples.floats(rows), gates)

        scores, _ = classification.evaluate(self, self._logits(model, examples), examples, facts)
        if self.skip_alpha:
            shares = inference.collect(is_computed, len(examples), self.batch_size).mean(axis=0)
            scores["blocks_computed"] = float(shares.mean())
            scores |= {f"blocks_computed/{n}": float(x) for n, x in enumerate(shares, 1)}
        return scores

    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Metadata) -> list[Section]:
        _, found = classification.evaluate(self, self._logits(model, examples), examples, facts)
        return classification.mistakes(found, examples, lambda n: examples.pixels([n])[0], facts)

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        examples = self._load(folders.list_inputs(inputs, layouts.IMAGES))
        return classification.records(self, self._logits(model, examples), examples, facts)

    def portable(self, model: keras.Model, facts: Metadata) -> Portable:
        tree = classification.tree_of(facts)

        def probabilities(call: Call, pixels: Any) -> Any:
            return tf.exp(tree.log_probabilities(self._forward(call, model, pixels)))

        return Portable((self.image_size, self.image_size), "probabilities", probabilities)

    def serving(self, model: keras.Model, facts: Metadata) -> dict[str, Endpoint]:
        serve = endpoints.on_resized_images(self.portable(model, facts).function, self.image_size)
        return {"serve": serve, "class_names": endpoints.names(facts["class_names"])}

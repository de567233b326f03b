"""A backbone trained on cross-entropy, or with a hierarchy on the semantic softmax."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.outputs import Outputs
from hornwork.data import folders, splits
from hornwork.data.images import augment, layouts
from hornwork.data.images.augment import Augmentation
from hornwork.data.images.image_set import ImageSet
from hornwork.flags.fields import LATER, FlagError, flag, sides
from hornwork.models.backbones.resnet import gates
from hornwork.report.classes import Predictions
from hornwork.report.sections import Section
from hornwork.tasks.base import WHOLE, Call, Endpoint, ExportSpec
from hornwork.tasks.classify import distortions, mixing
from hornwork.tasks.shared import (
    backbone,
    classification,
    endpoints,
    fine_tuning,
    labelled_images,
    linear_heads,
)
from hornwork.tasks.shared.classification import Classifier, Logits, Metadata
from hornwork.tasks.shared.folder_task import once_for_these_weights, without_bad_files
from hornwork.tasks.shared.labelled_images import (
    LabelledImages,
    for_devices,
)
from hornwork.training import inference, state


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classify(Augmentation, LabelledImages, Classifier):
    """Sorts images into classes."""

    rand_augment: float = flag(0.0, "RandAugment's magnitude. 0 is none.", at_least=0, at_most=1)
    cutout: float = flag(
        0.0, "Hide a random part with this share of the image's sides.", at_least=0, at_most=1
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
        if self.head_first and self.pooling == "flatten":
            raise FlagError("--head_first cannot fit a classifier to all of --pooling=flatten.")
        if self.skip_alpha and self.backbone not in backbone.OWN_RESNETS:
            raise FlagError(
                f"--skip_alpha needs --backbone=resnet, resnet18 or resnet34, not {self.backbone}."
            )

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, Metadata]:
        load = functools.partial(labelled_images.load, self)
        parts = classification.read_training(self, labelled_images.layout(self), load, seed)
        fine_tuning.advise(self, parts[0])
        return parts

    def read_validation(self, data: str, metadata: Metadata) -> ImageSet:
        entries = splits.files_to_score(labelled_images.layout(self), data, self.data, metadata)
        return labelled_images.load(self, entries)

    def build_model(self, metadata: Metadata) -> keras.Model:
        pixels, features = backbone.pooled_features(self, self.pooling, self.skip_alpha)
        return classification.with_head(pixels, features, metadata)

    def rate_scales(self, model: keras.Model) -> list[tuple[keras.Layer, float]]:
        return fine_tuning.rate_scales(self, model)

    def set_starting_weights(
        self, model: keras.Model, examples: ImageSet, metadata: Any, seed: int
    ) -> None:
        if self.head_first:
            features, labels = labelled_images.features_and_labels(self, model, examples)
            members = classification.tree_of(metadata).members()
            head = linear_heads.discriminant(features, labels, members)
            state.write(model.get_layer(self.head).weights, head)

    def objective(self, metadata: Metadata) -> dict[str, Any]:
        return classification.objective(self, metadata)

    def training_batch(
        self,
        examples: ImageSet,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Metadata,
        part: slice = WHOLE,
    ) -> tuple:
        count, is_mixed = len(indices), bool(self.mixup or self.cutmix)
        read, kept = mixing.whole_pairs(part, count) if is_mixed else (part, WHOLE)
        changes = augment.draw(self, count, self.image_size, rng, read)
        pixels, ids = examples.augmented(indices[read], *changes)
        if is_mixed or self.rand_augment or self.cutout:
            pixels = pixels.astype(np.float32)
        if self.rand_augment:
            distortions.rand_augment(pixels, self.rand_augment, count, read, rng)
        if self.cutout:
            distortions.cut_out(pixels, self.cutout, count, read, rng)
        targets = classification.one_hot(ids, metadata)
        if is_mixed:
            pixels, targets = mixing.mix(pixels, targets, self.mixup, self.cutmix, count, read, rng)
        return pixels[kept], targets[kept]

    def _forward(self, call: Call, model: keras.Model, pixels: Any) -> Any:
        logits = call(model, pixels)
        return (logits + call(model, pixels[:, :, ::-1])) / 2 if self.flip_average else logits

    def _logits(self, model: keras.Model, examples: ImageSet) -> Logits:
        def logits(rows: np.ndarray) -> np.ndarray:
            return self._forward(inference.call, model, for_devices(examples, rows))

        return inference.batches(logits, len(examples), self.batch_size)

    @once_for_these_weights
    def _validate(
        self, model: keras.Model, examples: ImageSet, metadata: Metadata
    ) -> tuple[dict[str, float], Predictions]:
        def is_computed(rows: np.ndarray) -> np.ndarray:
            return inference.call(model, for_devices(examples, rows), gates)

        scores, found = classification.evaluate(
            self, self._logits(model, examples), examples, metadata
        )
        if self.skip_alpha:
            shares = inference.collect(is_computed, len(examples), self.batch_size).mean(axis=0)
            scores["blocks_computed"] = float(shares.mean())
            scores |= {f"blocks_computed/{n}": float(x) for n, x in enumerate(shares, 1)}
        return scores, found

    @without_bad_files
    def score(self, model: keras.Model, examples: ImageSet, metadata: Metadata) -> dict[str, float]:
        return dict(self._validate(model, examples, metadata)[0])

    @without_bad_files
    def illustrate(
        self, model: keras.Model, examples: ImageSet, metadata: Metadata
    ) -> list[Section]:
        _, found = self._validate(model, examples, metadata)
        return classification.mistakes(found, examples, lambda n: examples.pixels([n])[0], metadata)

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        examples = labelled_images.load(self, folders.list_inputs(inputs, layouts.IMAGES))
        return classification.records(self, self._logits(model, examples), examples, metadata)

    def portable(self, model: keras.Model, metadata: Metadata) -> ExportSpec:
        tree = classification.tree_of(metadata)

        def probabilities(call: Call, pixels: Any) -> Any:
            return tf.exp(tree.log_probabilities(self._forward(call, model, pixels)))

        return ExportSpec(sides(self.image_size), "probabilities", probabilities)

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        classify = self.portable(model, metadata).function
        served = endpoints.on_resized_images(
            classify, self.image_size, self.resize, self.white_level
        )
        return endpoints.top_classes(served, "serve_encoded", metadata["class_names"], self.top_k)

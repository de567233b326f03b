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
from hornwork.data.reading import without_bad_files
from hornwork.flags.fields import LATER, FlagError, flag, sides
from hornwork.models.backbones.resnet import gates
from hornwork.networks import backbone, fine_tuning, linear_heads
from hornwork.tasks.base import WHOLE, Call, Endpoint, Evaluation, ExportSpec, TrainingSetup
from hornwork.tasks.classify import distortions, mixing
from hornwork.tasks.options.folders import Classifier
from hornwork.tasks.options.images import LabelledImages
from hornwork.tasks.shared import classification, endpoints, labelled_images
from hornwork.tasks.shared.classification import Logits, Metadata
from hornwork.tasks.shared.labelled_images import advise_fine_tuning, for_devices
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

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[ImageSet, ImageSet, Metadata]:
        load = functools.partial(labelled_images.load, self)
        parts = classification.read_training(self, labelled_images.layout(self), load, seed, stored)
        advise_fine_tuning(self, parts[0])
        return parts

    def read_validation(self, data: str, metadata: Metadata) -> ImageSet:
        entries = splits.files_to_score(labelled_images.layout(self), data, self.data, metadata)
        return labelled_images.load(self, entries)

    def build_model(self, metadata: Metadata) -> keras.Model:
        pixels, features = backbone.pooled_features(self, self.pooling, self.skip_alpha)
        return classification.with_head(pixels, features, metadata)

    def training_setup(
        self, model: keras.Model, examples: ImageSet, metadata: Any
    ) -> TrainingSetup:
        def fit_head(seed: int) -> None:
            features, labels = labelled_images.features_and_labels(self, model, examples)
            members = classification.tree_of(metadata).members()
            head = linear_heads.discriminant(features, labels, members)
            state.write(model.get_layer(self.head).weights, head)

        return TrainingSetup(
            lr_multipliers=fine_tuning.lr_multipliers(self, model),
            initialize=fit_head if self.head_first else None,
        )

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

    @without_bad_files
    def score(self, model: keras.Model, examples: ImageSet, metadata: Metadata) -> Evaluation:
        def thumbnail(row: int) -> np.ndarray:
            return examples.pixels([row])[0]

        def is_computed(rows: np.ndarray) -> np.ndarray:
            return inference.call(model, for_devices(examples, rows), gates)

        scores, found = classification.evaluate(
            self, self._logits(model, examples), examples, metadata
        )
        if self.skip_alpha:
            shares = inference.collect(is_computed, len(examples), self.batch_size).mean(axis=0)
            scores["blocks_computed"] = float(shares.mean())
            scores |= {f"blocks_computed/{n}": float(x) for n, x in enumerate(shares, 1)}
        return Evaluation(
            scores, lambda: classification.mistakes(found, examples, thumbnail, metadata)
        )

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        examples = labelled_images.load(self, folders.list_inputs(inputs, layouts.IMAGES))
        return classification.records(self, self._logits(model, examples), examples, metadata)

    def export_spec(self, model: keras.Model, metadata: Metadata) -> ExportSpec:
        tree = classification.tree_of(metadata)

        def probabilities(call: Call, pixels: Any) -> Any:
            return tf.exp(tree.log_probabilities(self._forward(call, model, pixels)))

        return ExportSpec(sides(self.image_size), "probabilities", probabilities)

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        classify = self.export_spec(model, metadata).function
        served = endpoints.on_resized_images(
            classify, self.image_size, self.resize, self.white_level
        )
        return endpoints.top_classes(served, "serve_encoded", metadata["class_names"], self.top_k)

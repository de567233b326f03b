"""Image classification by cross-entropy, or by the semantic softmax if there is a hierarchy."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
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
from hornwork.report import previews
from hornwork.report.sections import Section
from hornwork.tasks.base import (
    WHOLE,
    Call,
    Defaults,
    Endpoint,
    Evaluation,
    ExportSpec,
    Service,
    TrainingSetup,
)
from hornwork.tasks.classify import distortions, mixing
from hornwork.tasks.options.folders import Classifier
from hornwork.tasks.options.images import LabeledImages
from hornwork.tasks.shared import classification, endpoints, labeled_images, recipes, services
from hornwork.tasks.shared.classification import Logits, Metadata
from hornwork.tasks.shared.labeled_images import local_pixels, warn_if_frozen
from hornwork.training import inference, state


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classify(Augmentation, LabeledImages, Classifier):
    """Sorts images into classes."""

    rand_augment: float = flag(
        0.0, "The magnitude of RandAugment. 0 turns it off.", at_least=0, at_most=1
    )
    cutout: float = flag(
        0.0,
        "Cutout: hide a random patch whose sides are this fraction of the image's. 0 turns it off.",
        at_least=0,
        at_most=1,
    )
    mixup: float = flag(
        0.0, "The α of MixUp, which blends pairs of images. 0 turns it off.", at_least=0
    )
    cutmix: float = flag(
        0.0,
        "The α of CutMix. 0 turns it off. With --mixup too, each batch uses one of them at random.",
        at_least=0,
        at_most=1,
    )
    flip_average: bool = flag(
        False, "Average the logits of each image and its mirror image.", also_for=LATER
    )
    skip_alpha: float = flag(
        0.0,
        "Train a ResNet to skip blocks: the loss weight of the fraction of blocks that it "
        "computes. 0 turns it off.",
        at_least=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_first and self.pooling == "flatten":
            raise FlagError("--head_first needs a --pooling with fewer features than flatten.")
        if self.skip_alpha and self.backbone not in backbone.NATIVE_RESNETS:
            raise FlagError(
                f"--skip_alpha needs --backbone=resnet, resnet18 or resnet34, not {self.backbone}."
            )

    def defaults(self, given: Collection[str]) -> Defaults:
        network = {"backbone": recipes.DINOV2, "image_size": 140, "backbone_rate": 0.05}
        training = {"monitor": "loss", "warmup": 0.2, "shift": 0.1, "zoom": 0.2}
        return recipes.for_image_classes(self, given, 16, **network, **training)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[ImageSet, ImageSet, Metadata]:
        load = functools.partial(labeled_images.load, self)
        dataset_format = labeled_images.dataset_format(self)
        result = classification.read_training(self, dataset_format, load, seed, stored)
        warn_if_frozen(self)
        return result

    def read_validation(self, data: str, metadata: Metadata) -> ImageSet:
        entries = splits.files_to_score(
            labeled_images.dataset_format(self), data, self.data, metadata
        )
        return labeled_images.load(self, entries)

    def preview(self, training: ImageSet, validation: ImageSet, metadata: Any) -> list[Section]:
        return previews.of_splits(training, validation, previews.files)

    def build_model(self, metadata: Metadata) -> keras.Model:
        pixels, features = backbone.pooled_features(self, self.pooling, self.skip_alpha)
        return classification.with_head(pixels, features, metadata)

    def training_setup(
        self, model: keras.Model, examples: ImageSet, metadata: Any
    ) -> TrainingSetup:
        def fit_head(seed: int) -> None:
            features, labels = labeled_images.features_and_labels(self, model, examples)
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
        rows, requested = mixing.whole_pairs(part, count) if is_mixed else (part, WHOLE)
        changes = augment.draw(self, count, self.image_size, rng, rows)
        pixels, ids = examples.augmented(indices[rows], *changes)
        if is_mixed or self.rand_augment or self.cutout:
            pixels = pixels.astype(np.float32)
        if self.rand_augment:
            distortions.rand_augment(pixels, self.rand_augment, count, rows, rng)
        if self.cutout:
            distortions.cut_out(pixels, self.cutout, count, rows, rng)
        targets = classification.one_hot(ids, metadata)
        if is_mixed:
            pixels, targets = mixing.mix(pixels, targets, self.mixup, self.cutmix, count, rows, rng)
        return pixels[requested], targets[requested]

    def _forward(self, call: Call, model: keras.Model, pixels: Any) -> Any:
        logits = call(model, pixels)
        return (logits + call(model, pixels[:, :, ::-1])) / 2 if self.flip_average else logits

    def _logits(self, model: keras.Model, examples: ImageSet) -> Logits:
        def logits(rows: np.ndarray) -> np.ndarray:
            return self._forward(inference.call, model, local_pixels(examples, rows))

        return inference.batches(logits, len(examples), self.batch_size)

    @without_bad_files
    def score(self, model: keras.Model, examples: ImageSet, metadata: Metadata) -> Evaluation:
        def thumbnail(row: int) -> np.ndarray:
            return examples.pixels([row])[0]

        def is_computed(rows: np.ndarray) -> np.ndarray:
            return inference.call(model, local_pixels(examples, rows), gates)

        scores, predictions = classification.evaluate(
            self, self._logits(model, examples), examples, metadata
        )
        if self.skip_alpha:
            fractions = inference.collect(is_computed, len(examples), self.batch_size).mean(axis=0)
            scores["blocks_computed"] = float(fractions.mean())
            scores |= {f"blocks_computed/{n}": float(x) for n, x in enumerate(fractions, 1)}
        return classification.evaluation(
            scores,
            predictions,
            examples,
            metadata,
            lambda: classification.mistakes(predictions, examples, thumbnail, metadata),
        )

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        examples = labeled_images.load(self, folders.list_inputs(inputs, layouts.IMAGES))
        return classification.records(self, self._logits(model, examples), examples, metadata)

    def export_spec(self, model: keras.Model, metadata: Metadata) -> ExportSpec:
        tree = classification.tree_of(metadata)

        def probabilities(call: Call, pixels: Any) -> Any:
            return tf.exp(tree.log_probabilities(self._forward(call, model, pixels)))

        return ExportSpec(sides(self.image_size), "probabilities", probabilities)

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return services.of_images()

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        classify = self.export_spec(model, metadata).function
        served = endpoints.on_resized_images(
            classify, self.image_size, self.resize, self.white_level
        )
        return endpoints.top_classes(served, "serve_encoded", metadata["class_names"], self.top_k)

"""A backbone with a non-local block, trained through `MarginSoftmaxHead`."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, final

import keras
import numpy as np

from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.paths import absolute
from hornwork.data import folders, splits
from hornwork.data.images import layouts
from hornwork.data.images.augment import ORIENTATIONS, Augmentation, augment, orient
from hornwork.data.images.image_set import ImageSet
from hornwork.flags.fields import PREDICT, FlagError, flag, with_default
from hornwork.metrics.identity import cosine_blocks, identity_scores
from hornwork.models import MarginClassifier
from hornwork.models.backbones.resnet import batch_norm
from hornwork.report.sections import Section
from hornwork.tasks.base import Endpoint, Portable
from hornwork.tasks.identify import pictures
from hornwork.tasks.shared import backbone, endpoints
from hornwork.tasks.shared.backbone import Backbone
from hornwork.tasks.shared.folder_task import ClassMetadata, FolderTask, read_classes
from hornwork.training import inference


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Identify(Backbone, Augmentation, FolderTask):
    """Learns embeddings that tell identities apart."""

    non_local_after: tuple[int, ...] = with_default(Backbone, "non_local_after", (2,))
    embedding_size: int = flag(128, "The length of an embedding.", at_least=2)
    angular_margin: float = flag(0.5, "ArcFace's margin, in radians.", at_least=0, at_most=1.57)
    cosine_margin: float = flag(0.0, "CosFace's margin, taken off the label's cosine.", at_least=0)
    scale: float = flag(32.0, "The factor from cosines to logits.", above=0)
    easy_margin: bool = flag(False, "Apply the angular margin only to positive cosines.")
    sub_centers: int = flag(1, "The centres of an identity. More absorb wrong labels.", at_least=1)
    sample_rate: float = flag(1.0, "The share of identities in each step.", above=0, at_most=1)
    sparse_updates: bool = flag(
        False, "Update only each step's sampled identities, for millions. It needs --sample_rate."
    )
    label_smoothing: float = flag(
        0.0, "The share of each target to spread over all identities.", at_least=0, below=1
    )
    turned_classes: bool = flag(
        False, "Train on each quarter turn and mirror image as a new identity, as suits symbols."
    )
    gallery: str = flag(
        "", "A folder of identities for `predict` to match against.", also_for=PREDICT, is_path=True
    )
    top_k: int = flag(5, "How many identities `predict` names.", at_least=1, also_for=PREDICT)

    head: ClassVar[str] = "head"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.turned_classes and self.flip:
            raise FlagError("--turned_classes tells mirror images apart, so it cannot take --flip.")
        if self.sparse_updates and self.sample_rate == 1:
            raise FlagError("--sparse_updates needs a --sample_rate below 1.")
        is_averaged = self.accumulate > 1 or self.ema_momentum
        if self.sparse_updates and (is_averaged or self.optimizer == "adadelta"):
            raise FlagError(
                "--sparse_updates cannot take --accumulate, --ema_momentum or --optimizer=adadelta."
            )

    def _load(self, entries: Sequence[folders.Entry]) -> ImageSet:
        return ImageSet.load(entries, self.image_size, self.skip_bad_files)

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, ClassMetadata]:
        layout = layouts.CLASS_FOLDERS
        training, validation, metadata = read_classes(self, layout, self._load, seed, fewest=2)
        return training, _with_pairs(validation), metadata

    def read_validation(self, data: str, facts: ClassMetadata) -> ImageSet:
        entries = splits.files_to_score(layouts.CLASS_FOLDERS, data, self.data, facts)
        return _with_pairs(self._load(entries))

    def build_model(self, facts: ClassMetadata) -> keras.Model:
        pixels, features = backbone.last_features(self)
        x = keras.layers.Flatten(name="flatten")(features)  # Where a feature lies matters.
        x = keras.layers.Dense(self.embedding_size, use_bias=False, name="embedding")(x)
        model = MarginClassifier(
            keras.Model(pixels, batch_norm("embedding_norm")(x), name="backbone"),
            len(facts["class_names"]) * (ORIENTATIONS if self.turned_classes else 1),
            angular_margin=self.angular_margin,
            cosine_margin=self.cosine_margin,
            scale=self.scale,
            easy_margin=self.easy_margin,
            sub_centers=self.sub_centers,
            sample_rate=self.sample_rate,
            sparse_updates=self.sparse_updates,
            label_smoothing=self.label_smoothing,
        )
        model.build(pixels.shape)
        return model

    def training_batch(
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator, facts: Any
    ) -> tuple:
        pixels, ids = examples.pixels(indices), examples.labels[indices]
        if self.turned_classes:
            orientations = rng.integers(ORIENTATIONS, size=len(indices), dtype=np.int32)
            pixels = orient(pixels, orientations)
            ids = ids + orientations * len(examples.class_names)
        return augment(self, pixels, rng), ids

    def _embed(self, model: keras.Model, examples: ImageSet) -> np.ndarray:
        return inference.collect(
            lambda rows: inference.call(model, examples.floats(rows)),
            len(examples),
            self.batch_size,
        )

    def score(
        self, model: keras.Model, examples: ImageSet, facts: ClassMetadata
    ) -> dict[str, float]:
        embeddings = self._embed(model, examples)
        scores = identity_scores(embeddings, examples.labels)
        if not set(examples.class_names) <= set(facts["class_names"]):
            return scores  # An unseen identity has no centre, and so no loss.
        ids = examples.labels_among(facts["class_names"])

        def losses(rows: np.ndarray) -> np.ndarray:
            return inference.call(model.head, (embeddings[rows], ids[rows]), _unpacking)

        return {
            "loss": float(inference.collect(losses, len(ids), self.batch_size).mean()),
            **scores,
        }

    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Any) -> list[Section]:
        embeddings = self._embed(model, examples)
        return [pictures.layout(examples, embeddings), *pictures.neighbours(examples, embeddings)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Any, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        queries = self._load(folders.list_inputs(inputs, layouts.IMAGES))
        embeddings = self._embed(model, queries)
        if not self.gallery:
            for entry, embedding in zip(queries.entries, embeddings, strict=True):
                yield {"input": entry.name, "embedding": embedding.tolist()}
            return
        parts = filter(None, layouts.CLASS_FOLDERS.find(absolute(self.gallery)))
        gallery = self._load([x for part in parts for x in layouts.CLASS_FOLDERS.files_in(part)])
        for rows, cosines in cosine_blocks(embeddings, self._embed(model, gallery)):
            for row, to_gallery in zip(rows, cosines, strict=True):
                matches = _matches(gallery, to_gallery, self.top_k)
                yield {"input": queries.entries[row].name, "matches": matches}

    def serving(self, model: keras.Model, facts: Any) -> dict[str, Endpoint]:
        embed = self.portable(model, facts).function
        return {"serve": endpoints.on_resized_images(embed, self.image_size)}

    def portable(self, model: keras.Model, facts: Any) -> Portable:
        size = self.image_size, self.image_size
        return Portable(size, "embeddings", lambda call, pixels: call(model, pixels))


def _with_pairs(examples: ImageSet) -> ImageSet:
    """An identity is scored by its pairs."""
    sizes = np.bincount(examples.labels)
    if np.count_nonzero(sizes) < 2 or sizes.max() < 2:
        raise UserError(
            "Validation needs two identities or more, and two images or more of one of them."
        )
    return examples


def _unpacking(head: keras.Layer, arguments: tuple) -> Any:
    return head(*arguments, training=False)


def _matches(gallery: ImageSet, cosines: np.ndarray, count: int) -> list[dict[str, Any]]:
    """The nearest identities, each by its nearest image."""
    order = np.argsort(-cosines, kind="stable")
    _, firsts = np.unique(gallery.labels[order], return_index=True)
    return [
        {
            "identity": gallery.entries[row].class_name,
            "similarity": float(cosines[row]),
            "image": gallery.entries[row].name,
        }
        for row in order[np.sort(firsts)[:count]]
    ]

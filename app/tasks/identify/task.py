"""A backbone with a non-local block, trained through `MarginSoftmaxHead`."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, final

import keras
import numpy as np

from hornwork.core.console import Meter
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.paths import absolute
from hornwork.data import folders, splits
from hornwork.data.entries import Entry
from hornwork.data.images import augment, layouts
from hornwork.data.images.augment import ORIENTATIONS, Augmentation
from hornwork.data.images.image_set import ImageSet
from hornwork.flags.fields import PREDICT, FlagError, flag, sides, with_default
from hornwork.metrics.identity import compare_all, cosine_blocks, scores_of
from hornwork.models import MarginClassifier
from hornwork.models.backbones.resnet import batch_norm
from hornwork.report.sections import Section
from hornwork.tasks.base import WHOLE, Endpoint, Portable
from hornwork.tasks.identify import pictures
from hornwork.tasks.shared import backbone, endpoints, labelled_images
from hornwork.tasks.shared.backbone import Backbone
from hornwork.tasks.shared.folder_task import (
    ClassMetadata,
    read_classes,
    without_bad_files,
)
from hornwork.tasks.shared.labelled_images import (
    LabelledImages,
    for_devices,
    once_for_these_weights,
)
from hornwork.training import inference


class _Validation(NamedTuple):
    scores: dict[str, float]
    embeddings: np.ndarray
    nearest: np.ndarray  # Each one's nearest other.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Identify(Augmentation, LabelledImages):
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
        if self.turned_classes and not isinstance(self.image_size, int):
            raise FlagError("--turned_classes needs a square --image_size.")
        if self.sparse_updates and self.sample_rate == 1:
            raise FlagError("--sparse_updates needs a --sample_rate below 1.")
        is_averaged = self.accumulate > 1 or self.ema_momentum
        if self.sparse_updates and (is_averaged or self.optimizer == "adadelta"):
            raise FlagError(
                "--sparse_updates cannot take --accumulate, --ema_momentum or --optimizer=adadelta."
            )

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, ClassMetadata]:
        layout, load = labelled_images.layout(self), functools.partial(labelled_images.load, self)
        training, validation, metadata = read_classes(self, layout, load, seed, fewest=2)
        return training, _with_pairs(validation), metadata

    def read_validation(self, data: str, facts: ClassMetadata) -> ImageSet:
        entries = splits.files_to_score(labelled_images.layout(self), data, self.data, facts)
        return _with_pairs(labelled_images.load(self, entries))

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
        self,
        examples: ImageSet,
        indices: np.ndarray,
        rng: np.random.Generator,
        facts: Any,
        part: slice = WHOLE,
    ) -> tuple:
        count = len(indices)
        if not self.turned_classes:
            changes = augment.draw(self, count, self.image_size, rng, part)
            return examples.augmented(indices[part], *changes)
        orientations = rng.integers(ORIENTATIONS, size=count, dtype=np.int32)[part]
        maps, colors = augment.draw(self, count, self.image_size, rng, part)
        maps = augment.oriented(maps, orientations, examples.size[0])
        pixels, ids = examples.augmented(indices[part], maps, colors)
        return pixels, ids + orientations * len(examples.class_names)

    def _embed(self, model: keras.Model, examples: ImageSet) -> np.ndarray:
        def embed(rows: np.ndarray) -> np.ndarray:
            return inference.call(model, for_devices(examples, rows))

        return inference.collect(embed, len(examples), self.batch_size, phase="Embedding")

    def _embed_readable(self, model: keras.Model, entries: Sequence[Entry]) -> tuple:
        examples = labelled_images.load(self, entries)
        embeddings = self._embed(model, examples)
        return examples.readable(), embeddings[examples.is_good()]

    @once_for_these_weights
    def _validate(
        self, model: keras.Model, examples: ImageSet, facts: ClassMetadata
    ) -> _Validation:
        embeddings, meter = (
            self._embed(model, _with_pairs(examples)),
            Meter("Scoring", len(examples)),
        )
        nearest, histograms = compare_all(embeddings, examples.labels, meter.advance)
        scores = scores_of(examples.labels, nearest, histograms)
        if set(examples.class_names) <= set(facts["class_names"]):  # Others have no centres.
            ids = examples.labels_among(facts["class_names"])

            def losses(rows: np.ndarray) -> np.ndarray:
                return inference.call(model.head, (embeddings[rows], ids[rows]), _unpacking)

            loss = inference.collect(losses, len(ids), self.batch_size, phase="Scoring").mean()
            scores = {"loss": float(loss), **scores}
        return _Validation(scores, embeddings, nearest)

    @without_bad_files
    def score(
        self, model: keras.Model, examples: ImageSet, facts: ClassMetadata
    ) -> dict[str, float]:
        return dict(self._validate(model, examples, facts).scores)

    @without_bad_files
    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Any) -> list[Section]:
        _, embeddings, nearest = self._validate(model, examples, facts)
        neighbours = pictures.neighbours(examples, embeddings, nearest)
        return [pictures.layout(examples, embeddings), *neighbours]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Any, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        listed = folders.list_inputs(inputs, layouts.IMAGES)
        queries, embeddings = self._embed_readable(model, listed)
        if not self.gallery:
            for entry, embedding in zip(queries.entries, embeddings, strict=True):
                yield {"input": entry.name, "embedding": embedding.tolist()}
            return
        layout = labelled_images.layout(self)
        parts = filter(None, layout.find(absolute(self.gallery)))
        gallery, known = self._embed_readable(model, [x for y in parts for x in layout.files_in(y)])
        for rows, cosines in cosine_blocks(embeddings, known):
            for row, to_gallery in zip(rows, cosines, strict=True):
                matches = _matches(gallery, to_gallery, self.top_k)
                yield {"input": queries.entries[row].name, "matches": matches}

    def serving(self, model: keras.Model, facts: Any) -> dict[str, Endpoint]:
        embed = self.portable(model, facts).function
        return {"serve": endpoints.on_resized_images(embed, self.image_size, self.resize)}

    def portable(self, model: keras.Model, facts: Any) -> Portable:
        size = sides(self.image_size)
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

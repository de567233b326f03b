"""Learns embeddings that tell identities apart, unseen ones too, with a margin softmax.
Data: DATA/{train,val}/<identity>/<image>, or DATA/<identity>/<image> for a seeded split."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, final

import keras
import numpy as np

from hornwork.data import folders
from hornwork.data.augment import ORIENTATIONS, orient
from hornwork.data.image_set import ImageSet
from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, flag, with_default
from hornwork.metrics.identity import cosine_blocks, identity_scores
from hornwork.models import MarginClassifier
from hornwork.models.backbones.resnet import batch_norm
from hornwork.outputs import Outputs
from hornwork.report import embeddings as pictures
from hornwork.report.sections import Section
from hornwork.tasks.base import Endpoint, Facts, Portable
from hornwork.tasks.image_folders import ImageFolderTask
from hornwork.training.inference import infer


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Identify(ImageFolderTask):
    """A backbone with a non-local block, trained through `MarginSoftmaxHead`."""

    non_local_after: tuple[int, ...] = with_default(ImageFolderTask, "non_local_after", (2,))
    embedding_size: int = flag(128, "The length of an embedding.", at_least=2)
    angular_margin: float = flag(0.5, "ArcFace's margin, in radians.", at_least=0, at_most=1.57)
    cosine_margin: float = flag(0.0, "CosFace's margin.", at_least=0)
    scale: float = flag(32.0, "Multiplies the cosines.", above=0)
    easy_margin: bool = flag(False, "Apply the angular margin only to positive cosines.")
    sub_centers: int = flag(1, "Centres for each identity; more absorb wrong labels.", at_least=1)
    sample_rate: float = flag(1.0, "The share of identities in each step.", above=0, at_most=1)
    sparse_updates: bool = flag(
        False, "Update only each step's sampled identities, for millions. It needs --sample_rate."
    )
    label_smoothing: float = flag(0.0, "The target's share for all classes.", at_least=0, below=1)
    turned_classes: bool = flag(
        False, "Train on each quarter turn and mirror image as a new identity, as suits symbols."
    )
    gallery: str = flag(
        "",
        "A folder of <identity>/<image> for `predict` to match against.",
        also_for=("predict", "resume"),
    )

    head: ClassVar[str] = "head"
    fewest_held_out: ClassVar[int] = 2  # An identity is scored by its pairs.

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

    def check_validation(self, examples: ImageSet, facts: Facts) -> None:
        sizes = np.bincount(examples.labels)
        if np.count_nonzero(sizes) < 2 or sizes.max() < 2:
            raise UserError(
                "Validation needs two identities or more, and two images or more of one of them."
            )

    def build_model(self, facts: Facts) -> keras.Model:
        pixels, features = self.last_features()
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
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        pixels, labels = examples.pixels(indices), examples.labels[indices]
        if self.turned_classes:
            orientations = rng.integers(ORIENTATIONS, size=len(indices), dtype=np.int32)
            pixels = orient(pixels, orientations)
            labels = labels + orientations * len(examples.class_names)
        return self.augment(pixels, rng), labels

    def score(self, model: keras.Model, examples: ImageSet, facts: Facts) -> dict[str, float]:
        embeddings = self.outputs(model, examples)
        scores = identity_scores(embeddings, examples.labels)
        if not set(examples.class_names) <= set(facts["class_names"]):
            return scores  # An unseen identity has no centre, and so no loss.
        labels = examples.labels_among(facts["class_names"])
        losses = infer(
            model.head, lambda rows: (embeddings[rows], labels[rows]), len(labels), self.batch_size
        )
        return {"loss": float(losses.mean()), **scores}

    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Facts) -> list[Section]:
        embeddings = self.outputs(model, examples)
        return [pictures.layout(examples, embeddings), *pictures.neighbours(examples, embeddings)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        queries = self.load(folders.list_inputs(inputs))
        embeddings = self.outputs(model, queries)
        if not self.gallery:
            for entry, embedding in zip(queries.entries, embeddings, strict=True):
                yield {"input": entry.name, "embedding": embedding.tolist()}
            return
        gallery = self.load(folders.list_gallery(self.gallery))
        for rows, cosines in cosine_blocks(embeddings, self.outputs(model, gallery)):
            for row, to_gallery in zip(rows, cosines, strict=True):
                matches = self._matches(gallery, to_gallery)
                yield {"input": queries.entries[row].name, "matches": matches}

    def _matches(self, gallery: ImageSet, cosines: np.ndarray) -> list[dict[str, Any]]:
        """The nearest identities, each by its nearest image."""
        order = np.argsort(-cosines, kind="stable")
        _, firsts = np.unique(gallery.labels[order], return_index=True)
        return [
            {
                "identity": gallery.entries[row].class_name,
                "similarity": float(cosines[row]),
                "image": gallery.entries[row].name,
            }
            for row in order[np.sort(firsts)[: self.top_k]]
        ]

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        return {"serve": self.endpoint(lambda call, pixels: call(model, pixels))}

    def portable(self, model: keras.Model, facts: Facts) -> Portable:
        return Portable(self.square, "embeddings", lambda call, pixels: call(model, pixels))

"""A backbone with a non-local block, trained through `MarginSoftmaxHead`."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NotRequired, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.paths import BUILT_IN, absolute
from hornwork.data import folders, splits
from hornwork.data.entries import Entry
from hornwork.data.images import augment, layouts
from hornwork.data.images.augment import ORIENTATIONS, Augmentation
from hornwork.data.images.image_set import ImageSet
from hornwork.data.reading import without_bad_files
from hornwork.flags.fields import LATER, PREDICT, RESUME, FlagError, flag, sides, with_default
from hornwork.losses import MultiSimilarity, SupCon, Triplet
from hornwork.metrics.identity import compare, retrieval_scores
from hornwork.models import MarginClassifier
from hornwork.models.backbones.resnet import batch_norm
from hornwork.networks import backbone, fine_tuning
from hornwork.networks.backbone import Backbone
from hornwork.report import previews
from hornwork.report.sections import Section
from hornwork.tasks.base import (
    WHOLE,
    Defaults,
    Endpoint,
    Evaluation,
    ExportSpec,
    Service,
    TrainingSetup,
)
from hornwork.tasks.identify import (
    benchmarks,
    embedding,
    enrolment,
    head,
    matching,
    pictures,
    protocols,
    scores,
    strangers,
)
from hornwork.tasks.identify.gallery import Gallery, fingerprint
from hornwork.tasks.identify.protocols import Pairs, Retrieval
from hornwork.tasks.options.images import LabeledImages
from hornwork.tasks.shared import endpoints, labeled_images, recipes, services
from hornwork.tasks.shared.class_folders import ClassMetadata, read_classes
from hornwork.tasks.shared.labeled_images import warn_if_frozen
from hornwork.training import inference
from hornwork.training.batching.samplers import BatchSampler, ByIdentity

NO_THRESHOLD = (
    "The run stores no threshold, so it cannot accept or reject a match. Run `hornwork train "
    "--resume` with its --run_dir to store one, or give --threshold."
)

_PAIR_LOSSES: dict[str, Callable[[], keras.Loss]] = {
    "triplet": Triplet,
    "hard_triplet": functools.partial(Triplet, mining="hard"),
    "supcon": SupCon,
    "multi_similarity": MultiSimilarity,
}


class Metadata(ClassMetadata):
    threshold: NotRequired[float]  # Stored when the run finishes.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Identify(Augmentation, LabeledImages):
    """Learns embeddings that tell identities apart."""

    non_local_after: tuple[int, ...] = with_default(Backbone, "non_local_after", (2,))
    pooling: str = with_default(LabeledImages, "pooling", "flatten")
    embedding_size: int = flag(128, "The length of an embedding.", at_least=2)
    angular_margin: float = flag(
        0.5, "ArcFace's additive angular margin, in radians.", at_least=0, at_most=1.57
    )
    cosine_margin: float = flag(
        0.0, "CosFace's margin, subtracted from the cosine of the true identity.", at_least=0
    )
    adaptive_margin: float = flag(
        0.0,
        "AdaFace's margin, which replaces --angular_margin and --cosine_margin. 0 turns it off.",
        at_least=0,
        at_most=1.57,
    )
    pair_loss: str = flag(
        "none",
        "An additional metric-learning loss on the pairs in each batch. Needs "
        "--images_per_identity.",
        choices=("none", *_PAIR_LOSSES),
    )
    images_per_identity: int = flag(
        0, "Build batches from groups of this many images per identity. 0 turns it off.", at_least=0
    )
    scale: float = flag(32.0, "The scale that multiplies cosines to give logits.", above=0)
    easy_margin: bool = flag(False, "Apply the angular margin only to positive cosines.")
    sub_centers: int = flag(
        1, "The number of sub-centers per identity. More tolerate more label noise.", at_least=1
    )
    sample_rate: float = flag(
        1.0,
        "Partial FC: the fraction of identities in each step's softmax. 1 uses all of them.",
        above=0,
        at_most=1,
    )
    sparse_updates: bool = flag(
        False,
        "Update only the centers of each step's sampled identities, which suits millions of "
        "identities. Needs --sample_rate below 1.",
    )
    label_smoothing: float = flag(
        0.0, "The fraction of each target to spread over all identities.", at_least=0, below=1
    )
    turned_classes: bool = flag(
        False,
        "Treat each 90° rotation and mirror image of an identity as a new identity in training. "
        "This suits symbols.",
    )
    false_accept_rate: float = flag(
        0.001,
        "The target false accept rate (FAR): the fraction of impostor pairs that may reach the "
        "verification threshold.",
        above=0,
        below=1,
        also_for=("evaluate", *RESUME),
    )
    false_identification_rate: float = flag(
        0.01,
        "The target false-positive identification rate: the fraction of people not in --gallery "
        "who may be matched to someone in it.",
        above=0,
        below=1,
        also_for=(*PREDICT, *RESUME),
    )
    threshold: float = flag(
        0.0,
        "The minimum cosine similarity for a match. 0 derives it from --false_accept_rate and, "
        "for a gallery, --false_identification_rate.",
        at_least=-1,
        at_most=1,
        also_for=LATER,
    )
    gallery: str = flag(
        "",
        "The identities to match against: a folder of identities, or a file that `enrol` wrote. "
        "If empty, `predict` gives embeddings.",
        also_for=LATER,
        is_path=True,
    )
    query: str = flag(
        "", "A folder of images for `evaluate` to look up in --gallery.", also_for=("evaluate",)
    )
    pairs: str = flag(
        "",
        "A file of image pairs for `evaluate` to score, in LFW's format.",
        also_for=("evaluate",),
    )
    top_k: int = flag(
        5, "The number of nearest identities that `predict` lists.", at_least=1, also_for=PREDICT
    )

    head: ClassVar[str] = "head"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.turned_classes and self.flip:
            raise FlagError(
                "--turned_classes treats mirror images as new identities, so it cannot take --flip."
            )
        if self.turned_classes and not isinstance(self.image_size, int):
            raise FlagError("--turned_classes needs a square --image_size.")
        if self.sparse_updates and self.sample_rate == 1:
            raise FlagError("--sparse_updates needs a --sample_rate below 1.")
        if self.pair_loss != "none" and self.images_per_identity < 2:
            raise FlagError("--pair_loss needs an --images_per_identity of 2 or more.")
        if self.patience and not self.monitor:  # Held-out identities have no validation loss.
            object.__setattr__(self, "monitor", "recall_at_1")
        is_averaged = self.accumulate > 1 or self.ema_momentum
        if self.sparse_updates and (is_averaged or self.optimizer == "adadelta"):
            raise FlagError(
                "--sparse_updates cannot take --accumulate, --ema_momentum or --optimizer=adadelta."
            )

    def defaults(self, given: Collection[str]) -> Defaults:
        network = {"backbone": recipes.RESNET, "image_size": 224, "non_local_after": ()}
        training = {"freeze_norms": True, "backbone_rate": 0.2, "validation_split": 0.3}
        return recipes.for_image_classes(self, given, 32, **network, **training, monitor="eer")

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[ImageSet, ImageSet | Retrieval, Metadata]:
        if self.query or self.pairs:
            raise UserError("--query and --pairs are for `hornwork evaluate`.")
        load = functools.partial(labeled_images.load, self)
        # A user's model will meet new identities, but there is no new digit to meet.
        choose = splits.hold_out if self.data.startswith(BUILT_IN) else splits.hold_out_classes
        training, validation, classes = read_classes(
            self, benchmarks.dataset_format(self), load, seed, stored, 2, choose
        )
        impostor_pairs = scores.impostor_pairs(_check_pairs(validation).labels)
        warn_if_frozen(self)
        scores.warn_of_few_pairs(impostor_pairs, self.false_accept_rate)
        if not set(validation.class_names).isdisjoint(training.class_names):
            logger.info(
                "Some validation identities are also in training, so the scores and the threshold "
                "are optimistic for new people."
            )
        return training, protocols.with_queries(validation), {**classes}

    def read_validation(self, data: str, metadata: Metadata) -> ImageSet | Retrieval | Pairs:
        if self.query and (self.pairs or data or not self.gallery):
            raise UserError("--query needs --gallery, and cannot be used with --data or --pairs.")
        if self.query:
            return protocols.read_retrieval(self, self.query, self.gallery)
        if self.gallery:
            logger.info("Not using --gallery, since there is no --query.")
        if self.pairs:
            return protocols.read_pairs(self, self.pairs, absolute(data or self.data))
        entries = splits.files_to_score(benchmarks.dataset_format(self), data, self.data, metadata)
        examples = _check_pairs(labeled_images.load(self, entries))
        scores.warn_of_few_pairs(scores.impostor_pairs(examples.labels), self.false_accept_rate)
        return protocols.with_queries(examples)

    def preview(self, training: ImageSet, validation: Any, metadata: Any) -> list[Section]:
        queries = validation.queries if isinstance(validation, Retrieval) else validation
        return previews.of_splits(training, queries, previews.files)

    def build_model(self, metadata: Metadata) -> keras.Model:
        pixels, x = backbone.pooled_features(self, self.pooling)
        x = keras.layers.Dense(self.embedding_size, use_bias=False, name="embedding")(x)
        model = MarginClassifier(
            keras.Model(pixels, batch_norm("embedding_norm")(x), name="backbone"),
            len(metadata["class_names"]) * (ORIENTATIONS if self.turned_classes else 1),
            pair_loss=None if self.pair_loss == "none" else _PAIR_LOSSES[self.pair_loss](),
            angular_margin=0 if self.adaptive_margin else self.angular_margin,
            cosine_margin=0 if self.adaptive_margin else self.cosine_margin,
            adaptive_margin=self.adaptive_margin,
            scale=self.scale,
            easy_margin=self.easy_margin,
            sub_centers=self.sub_centers,
            sample_rate=self.sample_rate,
            sparse_updates=self.sparse_updates,
            label_smoothing=self.label_smoothing,
        )
        model.build(pixels.shape)
        return model

    def training_setup(
        self, model: keras.Model, examples: ImageSet, metadata: Any
    ) -> TrainingSetup:
        def fit_head(seed: int) -> None:
            head.fit(model, *labeled_images.features_and_labels(self, model.backbone, examples))

        return TrainingSetup(
            self._sampler(examples),
            fine_tuning.lr_multipliers(self, model.backbone),
            fit_head if self.head_first else None,
        )

    def _sampler(self, examples: ImageSet) -> BatchSampler | None:
        if not (group := self.images_per_identity):
            return None
        identities, largest = len(np.unique(examples.labels)), len(examples) * self.repeats
        if self.batch_size % group or self.batch_size > min(identities * group, largest):
            raise UserError(
                f"--batch_size must be a multiple of --images_per_identity={group}, and at most "
                f"{min(identities, largest // group) * group} for this data."
            )
        return ByIdentity(examples.labels, group)

    def training_batch(
        self,
        examples: ImageSet,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Any,
        part: slice = WHOLE,
    ) -> tuple:
        count = len(indices)
        if not self.turned_classes:
            changes = augment.draw(self, count, self.image_size, rng, part)
            return examples.augmented(indices[part], *changes)
        group = self.images_per_identity or 1  # A group shares one orientation, and so one label.
        orientations = rng.integers(ORIENTATIONS, size=count // group, dtype=np.int32)
        orientations = orientations.repeat(group)[part]
        maps, colors = augment.draw(self, count, self.image_size, rng, part)
        maps = augment.oriented(maps, orientations, examples.size[0])
        pixels, ids = examples.augmented(indices[part], maps, colors)
        return pixels, ids + orientations * len(examples.class_names)

    @without_bad_files
    def _validate(self, model: keras.Model, examples: ImageSet, metadata: Metadata) -> Evaluation:
        embeddings, labels = embedding.embed(self, model, _check_pairs(examples)), examples.labels
        bar = progress("Scoring", len(examples))
        comparison = compare(embeddings, labels, embeddings, labels, on_rows=bar.update)
        metrics = retrieval_scores(comparison)
        metrics |= scores.verification(comparison.histograms, self.false_accept_rate)
        if set(examples.class_names) <= set(metadata["class_names"]):  # The loss needs centers.
            ids = examples.labels_among(metadata["class_names"])

            def losses(rows: np.ndarray) -> np.ndarray:
                return inference.call(model.head, (embeddings[rows], ids[rows]), _call_head)

            loss = inference.collect(losses, len(ids), self.batch_size, phase="Scoring").mean()
            metrics = {"loss": float(loss), **metrics}

        def report_sections() -> list[Section]:
            return [
                pictures.verification(comparison.histograms, metrics["threshold"]),
                pictures.hardest_pairs(examples, embeddings, comparison),
                pictures.tsne_map(examples, embeddings),
                *pictures.neighbors(examples, embeddings, comparison),
            ]

        chances = (np.bincount(labels)[labels] - 1) / (len(labels) - 1)
        return Evaluation(
            metrics,
            report_sections,
            {"threshold": metrics["threshold"]},
            scores.recall_headline(comparison, labels, chances),
            lambda: scores.by_query(comparison, examples, examples),
        )

    def score(
        self, model: keras.Model, examples: ImageSet | Retrieval | Pairs, metadata: Metadata
    ) -> Evaluation:
        operating_point = self.false_accept_rate, threshold_of(self, metadata)
        if isinstance(examples, Retrieval):
            return scores.score_retrieval(self, model, examples, *operating_point)
        if isinstance(examples, Pairs):
            return scores.score_pairs(self, model, examples, *operating_point)
        return self._validate(model, examples, metadata)

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        entries = folders.list_inputs(inputs, layouts.IMAGES)
        if not self.gallery:
            return self._records(model, entries, None)
        threshold_for = self._threshold_rule(metadata)
        enrolled = enrolment.open_gallery(self, model, self.gallery)
        return self._records(model, entries, matching.Matcher(enrolled, threshold_for(enrolled)))

    def _threshold_rule(self, metadata: Metadata) -> Callable[[Gallery], float]:
        if (for_pairs := threshold_of(self, metadata)) is None:
            raise UserError(NO_THRESHOLD)

        def threshold_for(enrolled: Gallery) -> float:
            if self.threshold or not enrolled.images:
                return for_pairs
            rate = self.false_identification_rate
            return strangers.gallery_threshold(enrolled, rate, for_pairs, self.false_accept_rate)

        return threshold_for

    def _records(
        self, model: keras.Model, entries: Sequence[Entry], matcher: matching.Matcher | None
    ) -> Iterator[dict[str, Any]]:
        rows, embeddings = embedding.embed_readable(self, model, entries)
        vectors = ({"embedding": x.tolist()} for x in embeddings)
        results = matcher.verdicts(embeddings, self.top_k) if matcher else vectors
        for row, result in zip(rows, results, strict=True):
            yield {"input": entries[row].name, **result}

    def service(self, model: keras.Model, metadata: Metadata) -> Service:
        if not self.gallery:
            return services.of_images()
        threshold_for, path = self._threshold_rule(metadata), Path(absolute(self.gallery))
        watched = matching.WatchedGallery(path, fingerprint(self, model), threshold_for)
        return services.of_images()._replace(
            predict=lambda inputs, _: self._records(
                model, folders.list_inputs(inputs, layouts.IMAGES), watched.current()
            )
        )

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        embed = self.export_spec(model, metadata).function
        served = endpoints.on_resized_images(embed, self.image_size, self.resize, self.white_level)
        if (threshold := threshold_of(self, metadata)) is not None:
            served["threshold"] = Endpoint([], lambda _: tf.constant([threshold]))
        return served

    def export_spec(self, model: keras.Model, metadata: Any) -> ExportSpec:
        size = sides(self.image_size)
        return ExportSpec(size, "embeddings", lambda call, pixels: call(model, pixels))


def _check_pairs(examples: ImageSet) -> ImageSet:
    """Return `examples`, after checking that they have both genuine and impostor pairs."""
    sizes = np.bincount(examples.labels)
    if np.count_nonzero(sizes) < 2 or sizes.max() < 2:
        raise UserError(
            "Validation needs two identities or more, and at least one of them must have two "
            "images or more. Add validation images."
        )
    return examples


def _call_head(head: keras.Layer, arguments: tuple) -> Any:
    return head(*arguments, training=False)


def threshold_of(task: Identify, metadata: Metadata) -> float | None:
    return task.threshold or metadata.get("threshold")

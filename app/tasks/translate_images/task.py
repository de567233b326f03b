"""Unpaired image-to-image translation with U-GAT-IT. An example's class is its domain."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import matplotlib
import numpy as np
import tensorflow as tf
from PIL import Image

from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data import splits
from hornwork.data.entries import Entry
from hornwork.data.images import augment, layouts, resizing
from hornwork.data.images.augment import Augmentation
from hornwork.data.images.image_set import ImageSet
from hornwork.data.reading import without_bad_files
from hornwork.data.split_readers import FileReader
from hornwork.flags.fields import PREDICT, flag, with_default
from hornwork.models.images import ugatit
from hornwork.networks import backbone
from hornwork.report import previews
from hornwork.report.samples import beside_inputs
from hornwork.report.sections import Section, spaced
from hornwork.tasks.base import WHOLE, Call, Endpoint, Evaluation, Service, Task
from hornwork.tasks.options.folders import FolderTask
from hornwork.tasks.options.images import ImageTask
from hornwork.tasks.shared import endpoints, services
from hornwork.tasks.translate_images.domains import DOMAINS, FORMAT
from hornwork.tasks.translate_images.scores import (
    edge_correlations,
    fit_domain_classifier,
    predict_domains,
    recognised_headline,
)
from hornwork.training import inference

_SHOWN = 4


class Metadata(splits.HeldOut):
    domain_classifier: list[float]  # From `fit_domain_classifier`.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslateImages(Augmentation, ImageTask, FolderTask):
    """Learns to translate images between two domains, without paired examples."""

    batch_size: int = with_default(Task, "batch_size", 2)
    learning_rate: float = with_default(Task, "learning_rate", 0.001)
    momentum: float = with_default(Task, "momentum", 0.5)
    weight_decay: float = with_default(Task, "weight_decay", 0.0)
    schedule: str = with_default(Task, "schedule", "linear")
    ema_momentum: float = with_default(Task, "ema_momentum", 0.99)
    rotate_degrees: float = with_default(Augmentation, "rotate_degrees", 0.0)
    image_size: int = backbone.square_size(64)
    generator_width: int = flag(
        16, "The number of channels in the networks at full resolution.", at_least=1
    )
    generator_blocks: int = flag(
        2,
        "The number of residual blocks before the generator's attention, and again after it.",
        at_least=1,
    )
    cycle_weight: float = flag(10.0, "The weight of the cycle-consistency loss.", at_least=0)
    identity_weight: float = flag(
        5.0,
        "The weight of the identity loss, which penalizes changes to an image that is already in "
        "the target domain.",
        at_least=0,
    )
    cam_weight: float = flag(
        1.0, "The weight of the generators' class activation map (CAM) loss.", at_least=0
    )
    to: str = flag(
        "B", "The domain that `predict` translates to.", choices=DOMAINS, also_for=PREDICT
    )

    writes_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        backbone.check_stride_divides(self.image_size, ugatit.STRIDE)

    def _load(self, entries: Sequence[Entry]) -> ImageSet:
        examples = ImageSet(
            entries, self.image_size, self.skip_bad_files, white_level=self.white_level
        )
        return examples.checked(self.check_files)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[ImageSet, ImageSet, Metadata]:
        def hold_out(examples: ImageSet, seed: int) -> np.ndarray:
            return splits.hold_out(examples.labels, self.validation_split, 1, seed)

        reader = FileReader(self, FORMAT, self._load, hold_out)
        training, validation, held_out = reader.training(seed, stored)
        if len(validation.class_names) < 2:
            raise UserError(
                f"{self.data} has too few images of a domain to hold any out. Add more."
            )
        classifier = stored["domain_classifier"] if stored else fit_domain_classifier(training)
        return training, validation, {**held_out, "domain_classifier": classifier}

    def read_validation(self, data: str, metadata: Metadata) -> ImageSet:
        return FileReader(self, FORMAT, self._load).validation(data, metadata)

    def preview(self, training: ImageSet, validation: ImageSet, metadata: Any) -> list[Section]:
        return previews.of_splits(training, validation, previews.files)

    def build_model(self, metadata: Metadata) -> keras.Model:
        weights = self.cycle_weight, self.identity_weight, self.cam_weight
        return ugatit.UGATIT(self.image_size, self.generator_width, self.generator_blocks, *weights)

    def training_batch(
        self,
        examples: ImageSet,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Metadata,
        part: slice = WHOLE,
    ) -> tuple:
        """Pair each example with a random example of the other domain."""
        by_domain = []
        for domain in (0, 1):
            members = np.flatnonzero(is_member := examples.labels == domain)
            rows = np.where(is_member[indices], indices, rng.choice(members, len(indices)))
            changes = augment.draw(self, len(indices), self.image_size, rng, part)
            in_domain = examples.subset(is_member)  # Replace bad files within the domain.
            pixels, _ = in_domain.augmented(np.searchsorted(members, rows[part]), *changes)
            by_domain.append(pixels / np.float32(127.5) - 1)
        return (tuple(by_domain),)

    @without_bad_files
    def score(self, model: keras.Model, examples: ImageSet, metadata: Metadata) -> Evaluation:
        classifier = metadata["domain_classifier"]

        def domain_scores(domain: int) -> dict[str, np.ndarray]:
            def scores(rows: np.ndarray) -> dict[str, np.ndarray]:
                pixels = in_domain.pixels(rows)
                _, translated, cycled = _round_trip(model, domain, pixels)
                return {
                    "recognised": predict_domains(translated, classifier) != domain,
                    "real_recognised": predict_domains(pixels, classifier) == domain,
                    "edge_correlation": edge_correlations(pixels, translated),
                    "cycle_error": np.abs(cycled.astype(float) - pixels).mean((1, 2, 3)) / 255,
                }

            in_domain = examples.subset(examples.labels == domain)
            return inference.collect(scores, len(in_domain), self.batch_size)

        by_domain = domain_scores(0), domain_scores(1)
        a, b = ({name: float(x.mean()) for name, x in scores.items()} for scores in by_domain)
        means = {name: (a[name] + b[name]) / 2 for name in a}
        metrics = {**means, "recognised/to_B": a["recognised"], "recognised/to_A": b["recognised"]}
        hits = [scores["recognised"] for scores in by_domain]
        headline = recognised_headline(hits, means["real_recognised"])
        return Evaluation(
            metrics, lambda: self._report_sections(model, examples), headline=headline
        )

    def _report_sections(self, model: keras.Model, examples: ImageSet) -> list[Section]:
        sections, colormap = [], matplotlib.colormaps["viridis"]
        for domain, title in enumerate(["From A to B", "From B to A"]):
            in_domain = np.flatnonzero(examples.labels == domain)
            rows = in_domain[spaced(len(in_domain), _SHOWN)]
            attention, translated, cycled = _round_trip(model, domain, examples.pixels(rows))
            scaled = [matplotlib.colors.Normalize()(x) for x in attention]
            heat = [np.asarray(colormap(x, bytes=True))[..., :3] for x in scaled]
            columns = {"attention": heat, "translation": translated, "reconstruction": cycled}
            sections.append(beside_inputs(title, examples, rows, columns))
        return sections

    def _translate(self, model: keras.Model, to: int, call: Call, pixels: Any) -> Any:
        square, _ = _translate_squares(model, to, call, resizing.resize(pixels, self.image_size))
        return resizing.to_uint8(tf.image.resize(square, tf.shape(pixels)[1:3], antialias=True))

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        for entry, pixels in layouts.read_inputs(inputs, self.skip_bad_files, self.white_level):
            result = self._translate(model, DOMAINS.index(self.to), inference.call, pixels[None])
            image, stem = Image.fromarray(result[0].numpy()), Path(entry.name).stem
            yield {"input": entry.name, "image": files.save_image(stem, f"to_{self.to}", image)}

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return services.of_whole_images()

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        def endpoint(to: int) -> Endpoint:
            translate = functools.partial(self._translate, model, to)
            return endpoints.on_images(translate, self.image_size, rounding=1)

        return {
            "serve": endpoint(1),
            **endpoints.encoded_at_native_size(tf.uint8, self.white_level),
            "serve_png": endpoints.as_png(self.white_level),
            "to_a": endpoint(0),
        }


def _translate_squares(model: keras.Model, to: int, call: Call, pixels: Any) -> tuple[Any, Any]:
    """Return uint8 translations and attention maps for images of the networks' input size."""
    generator = model.to_b if to else model.to_a
    translated, _, attention = call(generator, tf.cast(pixels, tf.float32) / 127.5 - 1)
    return resizing.to_uint8((translated + 1) * 127.5), attention


def _round_trip(model: keras.Model, domain: int, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
    translated, attention = _translate_squares(model, 1 - domain, inference.call, pixels)
    cycled, _ = _translate_squares(model, domain, inference.call, translated)
    return attention, translated.numpy(), cycled.numpy()

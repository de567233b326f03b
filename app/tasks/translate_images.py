"""Learns to turn images of one kind, A, into another, B, and back, with no pairs.
Data: DATA/{trainA,trainB,testA,testB}/<image>; without the last two, a seeded split."""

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
from sklearn.linear_model import LogisticRegression

from hornwork.data import folders, images, splits
from hornwork.data.augment import Augmentation
from hornwork.data.domains import DOMAINS, list_domains
from hornwork.data.image_set import ImageSet
from hornwork.data.reading import read_inputs
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.models.images import ugatit
from hornwork.outputs import Outputs
from hornwork.report import samples as pictures
from hornwork.report.sections import Section, spaced
from hornwork.tasks.backbone import check_stride_divides
from hornwork.tasks.base import Call, Endpoint, Facts, Task, absolute
from hornwork.tasks.image_task import IMAGES, ImageTask, probes
from hornwork.tasks.sample_scores import edge_correlations, thumbnails
from hornwork.training import inference

_SHOWN = 4
_MOST_FOR_THE_JUDGE = 2000


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslateImages(Augmentation, Task):
    """U-GAT-IT. An example's class is its domain."""

    batch_size: int = with_default(Task, "batch_size", 2)
    learning_rate: float = with_default(Task, "learning_rate", 0.001)
    momentum: float = with_default(Task, "momentum", 0.5)
    weight_decay: float = with_default(Task, "weight_decay", 0.0)
    schedule: str = with_default(Task, "schedule", "linear")
    ema_momentum: float = with_default(Task, "ema_momentum", 0.99)
    rotate_degrees: float = with_default(Augmentation, "rotate_degrees", 0.0)
    image_size: int = with_default(ImageTask, "image_size", 64)
    validation_split: float = with_default(ImageTask, "validation_split", 0.2)
    skip_bad_files: bool = with_default(ImageTask, "skip_bad_files", False)
    generator_width: int = flag(16, "The channels at the full size. Critics go by it.", at_least=1)
    generator_blocks: int = flag(2, "The residual blocks before and after attention.", at_least=1)
    cycle_weight: float = flag(10.0, "Of the error after a round trip.", at_least=0)
    identity_weight: float = flag(5.0, "Of the change to an image of the target.", at_least=0)
    cam_weight: float = flag(1.0, "Of the loss of the generators' attention.", at_least=0)
    to: str = flag(
        "B", "The domain that `predict` makes.", choices=DOMAINS, also_for=("predict", "resume")
    )

    head: ClassVar[str] = ""
    writes_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_stride_divides(self.image_size, ugatit.STRIDE)

    def _load(self, entries: Sequence[folders.Entry]) -> ImageSet:
        return ImageSet.load(entries, self.image_size, self.skip_bad_files)

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, Facts]:
        entries, validation_entries = list_domains(self.data)
        if entries is None:
            raise UserError(f"{self.data} needs the folders trainA and trainB.")
        training = self._load(entries)
        facts: Facts = {}
        if validation_entries is None:
            held_out = splits.hold_out(training.labels, self.validation_split, 1, seed)
            training, validation, facts = splits.divide(training, held_out)
            if len(validation.class_names) < 2:
                raise UserError(f"{self.data} has too few images of a domain to hold any out.")
        else:
            validation = self._load(validation_entries)
        return training, validation, {**facts, "judge": _train_judge(training)}

    def read_validation(self, data: str, facts: Facts) -> ImageSet:
        data, held_out = absolute(data or self.data), facts.get("held_out", ())
        return self._load(splits.to_score(*list_domains(data), held_out, data, data == self.data))

    def build_model(self, facts: Facts) -> keras.Model:
        weights = self.cycle_weight, self.identity_weight, self.cam_weight
        return ugatit.UGATIT(self.image_size, self.generator_width, self.generator_blocks, *weights)

    def training_batch(
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        """Each example comes with a random one of the other domain."""
        sides = []
        for label in (0, 1):
            partners = rng.choice(np.flatnonzero(examples.labels == label), len(indices))
            rows = np.where(examples.labels[indices] == label, indices, partners)
            sides.append(self.augment(examples.pixels(rows), rng) / 127.5 - 1)
        return (tuple(sides),)

    def _square(self, model: keras.Model, to: int, call: Call, pixels: Any) -> tuple[Any, Any]:
        """The uint8 translations of images at the networks' size, and their attention maps."""
        generator = model.to_b if to else model.to_a
        translated, _, attention = call(generator, tf.cast(pixels, tf.float32) / 127.5 - 1)
        return images.to_uint8((translated + 1) * 127.5), attention

    def _round_trip(self, model: keras.Model, label: int, pixels: np.ndarray) -> list[np.ndarray]:
        there, attention = self._square(model, 1 - label, inference.call, pixels)
        return [
            attention,
            there.numpy(),
            self._square(model, label, inference.call, there)[0].numpy(),
        ]

    def score(self, model: keras.Model, examples: ImageSet, facts: Facts) -> dict[str, float]:
        by_domain = []
        for label in (0, 1):
            own, parts = np.flatnonzero(examples.labels == label), []
            for rows in inference.batch_rows(len(own), self.batch_size):
                _, there, back = self._round_trip(
                    model, label, pixels := examples.pixels(own[rows])
                )
                parts.append(
                    [
                        _judge(there, facts) != label,
                        _judge(pixels, facts) == label,
                        edge_correlations(pixels, there),
                        np.abs(back.astype(float) - pixels).mean(axis=(1, 2, 3)) / 255,
                    ]
                )
            by_domain.append(np.concatenate(parts, axis=1).mean(axis=1))
        names = ("recognised", "real_recognised", "edge_correlation", "cycle_error")
        scores = dict(zip(names, np.mean(by_domain, axis=0).tolist(), strict=True))
        return {**scores, "recognised/to_B": by_domain[0][0], "recognised/to_A": by_domain[1][0]}

    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Facts) -> list[Section]:
        sections = []
        for label, title in enumerate(["From A to B", "From B to A"]):
            own = np.flatnonzero(examples.labels == label)
            rows = own[spaced(len(own), _SHOWN)]
            attention, there, back = self._round_trip(model, label, examples.pixels(rows))
            scaled = [matplotlib.colors.Normalize()(x) for x in attention]
            heat = [
                np.asarray(matplotlib.colormaps["viridis"](x, bytes=True))[..., :3] for x in scaled
            ]
            columns = {"attention": heat, "translation": there, "and back": back}
            sections.append(pictures.beside_inputs(title, examples, rows, columns))
        return sections

    def _translate(self, model: keras.Model, to: int, call: Call, pixels: Any) -> Any:
        square = self._square(model, to, call, images.resize(pixels, self.image_size))[0]
        stretched = tf.image.resize(square, tf.shape(pixels)[1:3], antialias=True)
        return images.to_uint8(stretched)

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        for entry, pixels in read_inputs(inputs, self.skip_bad_files):
            made = self._translate(model, DOMAINS.index(self.to), inference.call, pixels[None])
            image, stem = Image.fromarray(made[0].numpy()), Path(entry.name).stem
            yield {"input": entry.name, "image": files.save_image(stem, f"to_{self.to}", image)}

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        return {
            name: Endpoint(
                [IMAGES],
                functools.partial(self._translate, model, to),
                probes(self.image_size),
                rounding=1,
            )
            for name, to in [("serve", 1), ("to_a", 0)]
        }


def _train_judge(examples: ImageSet) -> list[float]:
    """A classifier of the domains that no network learns from: its weights, and then its bias."""
    rows = np.concatenate(
        [np.flatnonzero(examples.labels == x)[:_MOST_FOR_THE_JUDGE] for x in (0, 1)]
    )
    small = [thumbnails(examples.pixels(rows[x])) for x in inference.batch_rows(len(rows), 64)]
    judge = LogisticRegression(class_weight="balanced", tol=1e-8, solver="newton-cholesky")
    judge.fit(np.concatenate(small), examples.labels[rows])
    # Rounded, since a resumed run must find the same facts on another machine.
    return np.append(judge.coef_, judge.intercept_).round(3).tolist()


def _judge(pixels: np.ndarray, facts: Facts) -> np.ndarray:
    *weights, bias = facts["judge"]
    return thumbnails(pixels) @ weights + bias > 0

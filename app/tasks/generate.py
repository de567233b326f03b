"""Learns to make images like yours with a GAN, of a chosen class if it is --conditional.
Data: DATA/<image>, or DATA/<class>/<image>, or either under DATA/train."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from hornwork import serving
from hornwork.data import folders, images
from hornwork.data.image_set import ImageSet
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.flags.parsing import suggestion
from hornwork.models import GAN
from hornwork.models.images import image_gan
from hornwork.outputs import Outputs
from hornwork.report import samples as pictures
from hornwork.report.sections import Section
from hornwork.tasks.base import LATER, Call, Endpoint, Facts, Task, absolute
from hornwork.tasks.sample_scores import sample_scores, thumbnails
from hornwork.training import inference

_MOST_SCORED = 2000
_GRID_SIDE = 10
_TO_PREDICT = ("predict", "resume")


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Generate(Task):
    """A convolutional generator and critic, trained through `models.GAN`."""

    learning_rate: float = with_default(Task, "learning_rate", 0.001)
    momentum: float = with_default(Task, "momentum", 0.5)
    weight_decay: float = with_default(Task, "weight_decay", 0.0)
    schedule: str = with_default(Task, "schedule", "linear")
    ema_momentum: float = with_default(Task, "ema_momentum", 0.99)
    mode: str = flag(
        "hinge",
        "The objective.",
        choices=("vanilla", "lsgan", "wgan", "wgangp", "hinge", "logistic"),
    )
    conditional: bool = flag(False, "Learn each class folder, so that a class can be asked for.")
    image_size: int = flag(32, "The side of the square images.", at_least=8, at_most=1024)
    generator_width: int = flag(
        32, "The channels at the full size. They double as the side halves.", at_least=1
    )
    noise_size: int = flag(64, "The length of the generator's input.", at_least=1)
    critic_steps: int = flag(1, "The critic's updates for each of the generator's.", at_least=1)
    penalty_weight: float = flag(10.0, "Of wgangp's gradient penalty.", at_least=0)
    r1_gamma: float = flag(0.0, "The weight of the R1 penalty, in any mode.", at_least=0)
    flip: bool = flag(False, "Mirror half of the images left to right.")
    skip_bad_files: bool = flag(False, "Skip and count unreadable files.", also_for=LATER)
    count: int = flag(
        8,
        "The images that `predict` makes for each class.",
        at_least=1,
        at_most=100_000,
        also_for=_TO_PREDICT,
    )
    sample_seed: int = flag(0, "For the noise of `predict`.", at_least=0, also_for=_TO_PREDICT)

    head: ClassVar[str] = "classes_of_"
    writes_files: ClassVar[bool] = True

    def _load(self, data: str) -> ImageSet:
        entries = folders.list_training(data, with_classes=self.conditional)
        if len(entries) < 2:
            raise UserError(f"{data} has one image; it needs two.")
        return ImageSet.load(entries, self.image_size, self.skip_bad_files)

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, Facts]:
        examples = self._load(self.data)
        facts = {"class_names": examples.class_names} if self.conditional else {}
        return examples, _scored(examples), facts

    def read_validation(self, data: str, facts: Facts) -> ImageSet:
        examples = self._load(absolute(data or self.data))
        if self.conditional:
            _labels(examples.class_names, facts)
        return _scored(examples)

    def build_model(self, facts: Facts) -> keras.Model:
        size, classes = self.image_size, len(facts.get("class_names", ()))
        return GAN(
            image_gan.generator(size, self.generator_width, self.noise_size, classes),
            image_gan.critic(size, self.generator_width, classes, is_bounded=self.mode == "wgan"),
            self.mode,
            critic_steps=self.critic_steps,
            penalty_weight=self.penalty_weight,
            r1_gamma=self.r1_gamma,
        )

    def training_batch(
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        real = examples.pixels(indices).astype("float32") / 127.5 - 1
        if self.flip:
            real = np.where(rng.uniform(size=(len(real), 1, 1, 1)) < 0.5, real[:, :, ::-1], real)
        return (real, examples.labels[indices]) if self.conditional else (real,)

    def _images(self, model: keras.Model, call: Call, *request: Any) -> Any:
        outputs = call(model.generator, list(request) if self.conditional else request[0])
        return images.to_uint8((outputs + 1) * 127.5)

    def _make(self, model: keras.Model, labels: np.ndarray, seed: Any) -> Iterator[np.ndarray]:
        """Batches of images, one for each label."""
        rng = np.random.default_rng(seed)
        for rows in inference.batch_rows(len(labels), self.batch_size):
            noise = rng.standard_normal((len(rows), self.noise_size), np.float32)
            yield self._images(model, inference.call, noise, labels[rows].astype("int32")).numpy()

    def score(self, model: keras.Model, examples: ImageSet, facts: Facts) -> dict[str, float]:
        labels = examples.labels_among(facts.get("class_names", [""]))
        real = map(examples.pixels, inference.batch_rows(len(examples), self.batch_size))
        fake = self._make(model, labels, seed=0)
        small_real, small_fake = (np.concatenate(list(map(thumbnails, x))) for x in (real, fake))
        return sample_scores(small_real, small_fake, labels)

    def _grid_samples(self, model: keras.Model, facts: Facts) -> tuple[np.ndarray, np.ndarray]:
        classes = len(facts.get("class_names", [""]))
        rows = np.arange(min(classes, _GRID_SIDE)) if classes > 1 else np.zeros(_GRID_SIDE, int)
        labels = np.repeat(rows, _GRID_SIDE)
        return np.concatenate(list(self._make(model, labels, seed=0))), labels

    def samples(self, model: keras.Model, facts: Facts) -> Image.Image:
        return pictures.grid(self._grid_samples(model, facts)[0], _GRID_SIDE)

    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Facts) -> list[Section]:
        made, labels = (x[::_GRID_SIDE] for x in self._grid_samples(model, facts))
        names = [facts.get("class_names", ["sample"])[label] for label in labels]
        return [pictures.beside_nearest(made, names, examples)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        if inputs and not self.conditional:
            raise UserError("This run is not --conditional, so it takes no input. Give --count.")
        names = inputs or facts.get("class_names", ["sample"])
        labels = _labels(names, facts) if self.conditional else [0]
        for name, label in zip(names, labels, strict=True):
            batches = self._make(model, np.full(self.count, label), self.sample_seed)
            made = enumerate((Image.fromarray(x) for batch in batches for x in batch), 1)
            paths = [files.save_image(name, str(number), image) for number, image in made]
            yield {"input": name, "images": paths}

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        rng, count = np.random.default_rng(0), 1 + self.conditional
        signature = [
            tf.TensorSpec((None, self.noise_size), tf.float32, name="noise"),
            tf.TensorSpec((None,), tf.int32, name="labels"),
        ]
        probes = [
            (rng.standard_normal((n, self.noise_size), np.float32), np.zeros(n, np.int32))[:count]
            for n in (1, 3)
        ]
        serve = Endpoint(
            signature[:count], functools.partial(self._images, model), probes, rounding=1
        )
        names = {"class_names": serving.names(facts["class_names"])} if self.conditional else {}
        return {"serve": serve, **names}


def _scored(examples: ImageSet) -> ImageSet:
    return examples.subset(np.random.default_rng(0).permutation(len(examples)) < _MOST_SCORED)


def _labels(names: Sequence[str], facts: Facts) -> list[int]:
    known = facts["class_names"]
    for name in (x for x in names if x not in known):
        hint = suggestion(name, known) or f" Its classes are {', '.join(known[:20])}."
        raise UserError(f"The run has no class {name!r}.{hint}")
    return [known.index(name) for name in names]

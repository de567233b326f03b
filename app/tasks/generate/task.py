"""A convolutional generator and critic, trained through `models.GAN`."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypedDict, final

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from hornwork.core.console import listed
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.paths import absolute
from hornwork.data.images import augment, layouts, resizing
from hornwork.data.images.augment import Augmentation
from hornwork.data.images.image_set import ImageSet
from hornwork.data.reading import without_bad_files
from hornwork.flags.fields import PREDICT, flag, with_default
from hornwork.flags.parsing import suggestion
from hornwork.models import GAN
from hornwork.models.images import image_gan
from hornwork.networks import backbone
from hornwork.report.sections import Section
from hornwork.tasks.base import WHOLE, Call, Endpoint, Evaluation, Task, TrainingSetup
from hornwork.tasks.generate import pictures
from hornwork.tasks.generate.scores import sample_scores
from hornwork.tasks.options.folders import FolderTask
from hornwork.tasks.options.images import ImageTask
from hornwork.tasks.shared import endpoints
from hornwork.training import devices, inference

_MOST_SCORED = 2000
_GRID_SIDE = 10


class Metadata(TypedDict, total=False):
    class_names: list[str]  # If the run is conditional.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Generate(ImageTask):
    """Learns to make images like those of the data."""

    learning_rate: float = with_default(Task, "learning_rate", 0.001)
    momentum: float = with_default(Task, "momentum", 0.5)
    weight_decay: float = with_default(Task, "weight_decay", 0.0)
    schedule: str = with_default(Task, "schedule", "linear")
    ema_momentum: float = with_default(Task, "ema_momentum", 0.99)
    image_size: int = backbone.square_size(32)
    skip_bad_files: bool = with_default(FolderTask, "skip_bad_files", False)
    check_files: bool = with_default(FolderTask, "check_files", False)
    flip: bool = with_default(Augmentation, "flip", False)
    mode: str = flag(
        "hinge",
        "The GAN's loss function.",
        choices=("vanilla", "lsgan", "wgan", "wgangp", "hinge", "logistic"),
    )
    conditional: bool = flag(False, "Learn each class folder, so that a class can be asked for.")
    generator_width: int = flag(32, "The generator's channels at the full size.", at_least=1)
    noise_size: int = flag(64, "The length of the generator's input.", at_least=1)
    critic_steps: int = flag(1, "The critic's updates for each of the generator's.", at_least=1)
    penalty_weight: float = flag(10.0, "The weight of wgangp's gradient penalty.", at_least=0)
    r1_gamma: float = flag(0.0, "The weight of the R1 penalty, in any mode.", at_least=0)
    count: int = flag(
        8, "The images to predict for a class.", at_least=1, at_most=100_000, also_for=PREDICT
    )
    sample_seed: int = flag(0, "Seeds the noise in `predict`.", at_least=0, also_for=PREDICT)

    head: ClassVar[str] = "classes_of_"
    writes_files: ClassVar[bool] = True

    def _load(self, data: str) -> ImageSet:
        """The images of the train folder if there is one, and otherwise all."""
        layout = layouts.CLASS_FOLDERS if self.conditional else layouts.UNLABELLED
        training, validation = layout.find(data)
        entries = layout.files_in(training or (validation if self.conditional else Path(data)))
        if len(entries) < 2:
            raise UserError(f"{data} has one image; it needs two.")
        examples = ImageSet(
            entries, self.image_size, self.skip_bad_files, white_level=self.white_level
        )
        return examples.checked(self.check_files)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[ImageSet, ImageSet, Metadata]:
        examples = self._load(self.data).as_in_run(stored or {})
        metadata: Metadata = {"class_names": examples.class_names} if self.conditional else {}
        # Processes meet different bad files in training, yet must score the same images.
        is_apart = self.skip_bad_files and devices.current().processes > 1
        return examples, _scored(self._load(self.data) if is_apart else examples), metadata

    def read_validation(self, data: str, metadata: Metadata) -> ImageSet:
        examples = self._load(absolute(data or self.data))
        if self.conditional:
            _class_ids(examples.class_names, metadata["class_names"])
        return _scored(examples)

    def build_model(self, metadata: Metadata) -> keras.Model:
        size, classes = self.image_size, len(metadata.get("class_names", ()))
        return GAN(
            image_gan.generator(size, self.generator_width, self.noise_size, classes),
            image_gan.critic(size, self.generator_width, classes, is_bounded=self.mode == "wgan"),
            self.mode,
            critic_steps=self.critic_steps,
            penalty_weight=self.penalty_weight,
            r1_gamma=self.r1_gamma,
        )

    def training_batch(
        self,
        examples: ImageSet,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Metadata,
        part: slice = WHOLE,
    ) -> tuple:
        limits = Augmentation(shift=0, rotate_degrees=0, zoom=0, flip=self.flip)
        changes = augment.draw(limits, len(indices), self.image_size, rng, part)
        pixels, ids = examples.augmented(indices[part], *changes)
        return (pixels / np.float32(127.5) - 1, ids)[: 1 + self.conditional]

    def _images(self, model: keras.Model, call: Call, *request: Any) -> Any:
        outputs = call(model.generator, list(request) if self.conditional else request[0])
        return resizing.to_uint8((outputs + 1) * 127.5)

    def _make(self, model: keras.Model, ids: np.ndarray, seed: int) -> Iterator[np.ndarray]:
        """Batches of images, one for each class id."""
        rng = np.random.default_rng(seed)

        def make(rows: np.ndarray) -> Any:
            noise = rng.standard_normal((len(rows), self.noise_size), np.float32)
            return self._images(model, inference.call, noise, ids[rows].astype("int32"))

        return (images for _, images in inference.batches(make, len(ids), self.batch_size))

    @without_bad_files
    def score(self, model: keras.Model, examples: ImageSet, metadata: Metadata) -> Evaluation:
        ids = examples.labels_among(metadata.get("class_names", [""]))
        real = inference.collect(examples.thumbnails, len(examples), self.batch_size)
        fake = np.concatenate([resizing.thumbnails(x) for x in self._make(model, ids, seed=0)])
        metrics = sample_scores(real, fake, ids)
        return Evaluation(metrics, lambda: self._report_sections(model, examples, metadata))

    def _grid_samples(
        self, model: keras.Model, metadata: Metadata
    ) -> tuple[np.ndarray, np.ndarray]:
        classes = len(metadata.get("class_names", [""]))
        rows = np.arange(min(classes, _GRID_SIDE)) if classes > 1 else np.zeros(_GRID_SIDE, int)
        ids = np.repeat(rows, _GRID_SIDE)
        return np.concatenate(list(self._make(model, ids, seed=0))), ids

    def training_setup(
        self, model: keras.Model, examples: ImageSet, metadata: Any
    ) -> TrainingSetup:
        def grid() -> Image.Image:
            return pictures.grid(self._grid_samples(model, metadata)[0], _GRID_SIDE)

        return TrainingSetup(epoch_picture=grid)

    def _report_sections(
        self, model: keras.Model, examples: ImageSet, metadata: Metadata
    ) -> list[Section]:
        made, ids = (x[::_GRID_SIDE] for x in self._grid_samples(model, metadata))
        names = [metadata.get("class_names", ["sample"])[n] for n in ids]
        return [pictures.beside_nearest(made, names, examples)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        if inputs and not self.conditional:
            raise UserError("This run is not --conditional, so it takes no input. Give --count.")
        known = metadata.get("class_names", ["sample"])
        for name, class_id in zip(inputs or known, _class_ids(inputs or known, known), strict=True):
            batches = self._make(model, np.full(self.count, class_id), self.sample_seed)
            made = enumerate((Image.fromarray(x) for batch in batches for x in batch), 1)
            paths = [files.save_image(name, str(number), image) for number, image in made]
            yield {"input": name, "images": paths}

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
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
        names = (
            {"class_names": endpoints.names(metadata["class_names"])} if self.conditional else {}
        )
        return {"serve": serve, **names}


def _scored(examples: ImageSet) -> ImageSet:
    return examples.subset(np.random.default_rng(0).permutation(len(examples)) < _MOST_SCORED)


def _class_ids(names: Sequence[str], known: list[str]) -> list[int]:
    if unknown := [name for name in names if name not in known]:
        hint = suggestion(unknown[0], known) or f" Its classes are {listed(known, 20)}."
        raise UserError(f"The run has no class {unknown[0]!r}.{hint}")
    return [known.index(name) for name in names]

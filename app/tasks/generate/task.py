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
from hornwork.report import previews
from hornwork.report.sections import Section
from hornwork.tasks.base import WHOLE, Call, Endpoint, Evaluation, Service, Task, TrainingSetup
from hornwork.tasks.generate import pictures
from hornwork.tasks.generate.scores import sample_scores
from hornwork.tasks.options.folders import FolderTask
from hornwork.tasks.options.images import ImageTask
from hornwork.tasks.shared import endpoints
from hornwork.training import devices, inference

_MAX_SCORED = 2000
_GRID_SIDE = 10


class Metadata(TypedDict, total=False):
    class_names: list[str]  # Only in a conditional run.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Generate(ImageTask):
    """Learns to generate images like those of the data."""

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
    conditional: bool = flag(
        False, "Condition on the class folders, so that `predict` can generate a given class."
    )
    generator_width: int = flag(
        32, "The number of channels in the generator at full resolution.", at_least=1
    )
    noise_size: int = flag(64, "The length of the noise vector.", at_least=1)
    critic_steps: int = flag(1, "The number of critic updates per generator update.", at_least=1)
    penalty_weight: float = flag(
        10.0, "The weight of the gradient penalty in --mode=wgangp.", at_least=0
    )
    r1_gamma: float = flag(
        0.0, "The weight of the R1 penalty, in any --mode. 0 turns it off.", at_least=0
    )
    count: int = flag(
        8,
        "The number of images that `predict` generates per class.",
        at_least=1,
        at_most=100_000,
        also_for=PREDICT,
    )
    sample_seed: int = flag(0, "The seed of the noise in `predict`.", at_least=0, also_for=PREDICT)

    head: ClassVar[str] = "classes_of_"
    writes_files: ClassVar[bool] = True

    def _load(self, data: str) -> ImageSet:
        """Load the images of the train folder, or all images if there is no such folder."""
        dataset_format = layouts.CLASS_FOLDERS if self.conditional else layouts.UNLABELED
        training, validation = dataset_format.find(data)
        entries = dataset_format.files_in(
            training or (validation if self.conditional else Path(data))
        )
        if len(entries) < 2:
            raise UserError(f"{data} has only one image. At least two are needed.")
        examples = ImageSet(
            entries, self.image_size, self.skip_bad_files, white_level=self.white_level
        )
        return examples.checked(self.check_files)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[ImageSet, ImageSet, Metadata]:
        examples = self._load(self.data).filtered_as_stored(stored or {})
        metadata: Metadata = {"class_names": examples.class_names} if self.conditional else {}
        # Processes skip different bad files in training, but must all score the same images.
        needs_copy = self.skip_bad_files and devices.current().processes > 1
        validation = _scoring_subset(self._load(self.data) if needs_copy else examples)
        return examples, validation, metadata

    def read_validation(self, data: str, metadata: Metadata) -> ImageSet:
        examples = self._load(absolute(data or self.data))
        if self.conditional:
            _class_ids(examples.class_names, metadata["class_names"])
        return _scoring_subset(examples)

    def preview(self, training: ImageSet, validation: ImageSet, metadata: Any) -> list[Section]:
        return previews.of_splits(training, None, previews.files)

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
        augmentation = Augmentation(shift=0, rotate_degrees=0, zoom=0, flip=self.flip)
        changes = augment.draw(augmentation, len(indices), self.image_size, rng, part)
        pixels, ids = examples.augmented(indices[part], *changes)
        return (pixels / np.float32(127.5) - 1, ids)[: 1 + self.conditional]

    def _images(self, model: keras.Model, call: Call, *request: Any) -> Any:
        outputs = call(model.generator, list(request) if self.conditional else request[0])
        return resizing.to_uint8((outputs + 1) * 127.5)

    def _generate(self, model: keras.Model, ids: np.ndarray, seed: int) -> Iterator[np.ndarray]:
        """Yield batches of generated images, one image per class id."""
        rng = np.random.default_rng(seed)

        def generate(rows: np.ndarray) -> Any:
            noise = rng.standard_normal((len(rows), self.noise_size), np.float32)
            return self._images(model, inference.call, noise, ids[rows].astype("int32"))

        return (images for _, images in inference.batches(generate, len(ids), self.batch_size))

    @without_bad_files
    def score(self, model: keras.Model, examples: ImageSet, metadata: Metadata) -> Evaluation:
        ids = examples.labels_among(metadata.get("class_names", [""]))
        real = inference.collect(examples.thumbnails, len(examples), self.batch_size)
        fake = np.concatenate([resizing.thumbnails(x) for x in self._generate(model, ids, seed=0)])
        metrics = sample_scores(real, fake, ids)
        sections = functools.partial(self._report_sections, model, examples, metadata)
        return Evaluation(metrics, sections, headline=metrics.headline)

    def _grid_samples(
        self, model: keras.Model, metadata: Metadata
    ) -> tuple[np.ndarray, np.ndarray]:
        classes = len(metadata.get("class_names", [""]))
        rows = np.arange(min(classes, _GRID_SIDE)) if classes > 1 else np.zeros(_GRID_SIDE, int)
        ids = np.repeat(rows, _GRID_SIDE)
        return np.concatenate(list(self._generate(model, ids, seed=0))), ids

    def training_setup(
        self, model: keras.Model, examples: ImageSet, metadata: Any
    ) -> TrainingSetup:
        def grid() -> Image.Image:
            return pictures.grid(self._grid_samples(model, metadata)[0], _GRID_SIDE)

        return TrainingSetup(epoch_picture=grid)

    def _report_sections(
        self, model: keras.Model, examples: ImageSet, metadata: Metadata
    ) -> list[Section]:
        generated, ids = (x[::_GRID_SIDE] for x in self._grid_samples(model, metadata))
        names = [metadata.get("class_names", ["sample"])[n] for n in ids]
        return [pictures.beside_nearest(generated, names, examples)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        if inputs and not self.conditional:
            raise UserError("This run is not --conditional, so it takes no input. Give --count.")
        class_names = metadata.get("class_names", ["sample"])
        names = inputs or class_names
        for name, class_id in zip(names, _class_ids(names, class_names), strict=True):
            batches = self._generate(model, np.full(self.count, class_id), self.sample_seed)
            numbered = enumerate((Image.fromarray(x) for batch in batches for x in batch), 1)
            paths = [files.save_image(name, str(number), image) for number, image in numbered]
            yield {"input": name, "images": paths}

    def service(self, model: keras.Model, metadata: Any) -> Service:
        if not self.conditional:
            return Service(None)
        return Service(metadata["class_names"][0], text="the name of a class", max_inputs=16)

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        rng, arity = np.random.default_rng(0), 1 + self.conditional
        signature = [
            tf.TensorSpec((None, self.noise_size), tf.float32, name="noise"),
            tf.TensorSpec((None,), tf.int32, name="labels"),
        ]
        probes = [
            (rng.standard_normal((n, self.noise_size), np.float32), np.zeros(n, np.int32))[:arity]
            for n in (1, 3)
        ]
        serve = Endpoint(
            signature[:arity], functools.partial(self._images, model), probes, rounding=1
        )
        names = (
            {"class_names": endpoints.names(metadata["class_names"])} if self.conditional else {}
        )
        return {"serve": serve, **names}


def _scoring_subset(examples: ImageSet) -> ImageSet:
    return examples.subset(np.random.default_rng(0).permutation(len(examples)) < _MAX_SCORED)


def _class_ids(names: Sequence[str], class_names: list[str]) -> list[int]:
    if unknown := [name for name in names if name not in class_names]:
        hint = suggestion(unknown[0], class_names) or f" Its classes are {listed(class_names, 20)}."
        raise UserError(f"The run has no class {unknown[0]!r}.{hint}")
    return [class_names.index(name) for name in names]

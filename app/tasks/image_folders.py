"""What the tasks on folders of labelled images share: flags, data, network and serving."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from hornwork.console import say
from hornwork.data import folders, images, splits
from hornwork.data.augment import Augmentation
from hornwork.data.image_set import ImageSet
from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, flag
from hornwork.models.resnet import resnet_features
from hornwork.tasks.base import Facts, Serving, Task, absolute
from hornwork.training.inference import infer

_LATER = ("evaluate", "predict", "resume")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageFolderTask(Augmentation, Task):
    """An abstract task on DATA/{train,val}/<class>/… or DATA/<class>/…"""

    validation_split: float = flag(
        0.2, "The share of each class to hold out, if there is no val folder.", above=0, below=1
    )
    skip_bad_files: bool = flag(False, "Skip and count unreadable images.", also_for=_LATER)
    image_size: int = flag(
        64, "Images are resized to a square of this side.", at_least=8, at_most=1024
    )
    width: int = flag(32, "The channels of the ResNet's first stage.", at_least=1)
    blocks: tuple[int, ...] = flag((1, 1, 1), "The residual blocks of each stage.", at_least=1)
    non_local_after: tuple[int, ...] = flag(
        (), "The stages, counted from 1, that end in a non-local block.", at_least=1
    )
    top_k: int = flag(
        5, "How many classes `predict` names.", at_least=1, also_for=("predict", "resume")
    )

    # The fewest images that a seeded split takes from a class, if it takes any.
    fewest_held_out: ClassVar[int] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.blocks:
            raise FlagError("--blocks must name at least one stage.")
        if max(self.non_local_after, default=0) > len(self.blocks):
            raise FlagError(
                f"--non_local_after names stage {max(self.non_local_after)}, but --blocks has "
                f"{len(self.blocks)}. Give --non_local_after= for none."
            )

    def check_validation(self, examples: ImageSet, facts: Facts) -> None:
        """Refuse validation examples that the task cannot score."""

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, Facts]:
        training, validation = folders.list_splits(self.data)
        if training is None:
            raise UserError(f"{self.data} has a validation folder but no train folder.")
        facts: Facts = {}
        train_set = self.load(training)
        if validation is None:
            held_out = splits.hold_out(
                train_set.labels, self.validation_split, self.fewest_held_out, seed
            )
            train_set, validation_set = train_set.subset(~held_out), train_set.subset(held_out)
            facts["held_out"] = [entry.key for entry in validation_set.entries]
        else:
            validation_set = self.load(validation)
        if len(train_set.class_names) < 2:
            raise UserError(
                f"{self.data} has one class, {train_set.class_names[0]!r}; it needs two."
            )
        if not len(validation_set):
            raise UserError(f"The classes of {self.data} are too small to hold any images out.")
        facts = {"class_names": train_set.class_names, **facts}
        self.check_validation(validation_set, facts)
        names = train_set.class_names
        say(f"Found {len(names):,} classes: {', '.join(names[:5])}{', …' if names[5:] else '.'}")
        return train_set, validation_set, facts

    def read_validation(self, data: str, facts: Facts) -> ImageSet:
        data = absolute(data or self.data)
        examples = self.load(
            folders.list_validation(data, facts.get("held_out", ()), data == self.data)
        )
        self.check_validation(examples, facts)
        return examples

    def load(self, entries: Sequence[folders.Entry]) -> ImageSet:
        return ImageSet.load(entries, self.image_size, self.skip_bad_files)

    def features(self) -> tuple[Any, Any]:
        """The network's symbolic input and its last feature map."""
        pixels = keras.Input((self.image_size, self.image_size, 3), name="pixels")
        return pixels, resnet_features(pixels, self.width, self.blocks, self.non_local_after)

    def outputs(self, model: keras.Model, examples: ImageSet) -> np.ndarray:
        return infer(
            model,
            lambda rows: (examples.pixels(rows).astype("float32"),),
            len(examples),
            self.batch_size,
        )

    def serve_images(self, finish: Callable[[Any], Any], **constants: Any) -> Serving:
        rng = np.random.default_rng(0)
        size = self.image_size
        return Serving(
            request=tf.TensorSpec((None, None, None, 3), tf.uint8, name="images"),
            prepare=lambda pixels: tf.cast(images.resize(pixels, size), tf.float32),
            finish=finish,
            probes=[
                rng.integers(0, 256, x, np.uint8) for x in [(1, 5, 7, 3), (3, size, size + 9, 3)]
            ],
            constants=constants,
        )

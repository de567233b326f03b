"""What the tasks on folders of labelled images share: data and serving."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from hornwork.console import say
from hornwork.data import folders, images, splits
from hornwork.data.image_set import ImageSet
from hornwork.errors import UserError
from hornwork.flags.fields import flag
from hornwork.tasks.base import Call, Endpoint, Facts, absolute
from hornwork.tasks.image_task import IMAGES, ImageTask, probes
from hornwork.training.inference import infer


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageFolderTask(ImageTask):
    """An abstract task on DATA/{train,val}/<class>/… or DATA/<class>/…"""

    top_k: int = flag(
        5, "How many classes `predict` names.", at_least=1, also_for=("predict", "resume")
    )

    # The fewest images that a seeded split takes from a class, if it takes any.
    fewest_held_out: ClassVar[int] = 1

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

    def last_features(self, skip_alpha: float = 0.0) -> tuple[Any, Any]:
        """The network's symbolic input and its last feature map."""
        pixels, pyramid = self.features(skip_alpha=skip_alpha)
        return pixels, pyramid[max(pyramid)]

    def outputs(self, model: keras.Model, examples: ImageSet) -> np.ndarray:
        return infer(
            model,
            lambda rows: (examples.pixels(rows).astype("float32"),),
            len(examples),
            self.batch_size,
        )

    def endpoint(self, answer: Callable[[Call, Any], Any]) -> Endpoint:
        """`answer` gets the request's images resized, as float32."""

        def serve(call: Call, pixels: Any) -> Any:
            return answer(call, tf.cast(images.resize(pixels, self.image_size), tf.float32))

        return Endpoint([IMAGES], serve, probes(self.image_size))

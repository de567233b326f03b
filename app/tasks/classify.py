"""Sorts images into a fixed set of classes.
Data: DATA/{train,val}/<class>/<image>, or DATA/<class>/<image> for a seeded split."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.data import folders
from hornwork.data.image_set import ImageSet
from hornwork.errors import UserError
from hornwork.flags.fields import flag
from hornwork.flags.parsing import suggestion
from hornwork.report import classes as pictures
from hornwork.report.sections import Section
from hornwork.tasks.base import Facts, Serving
from hornwork.tasks.image_folders import ImageFolderTask


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classify(ImageFolderTask):
    """A small ResNet, trained on cross-entropy with label smoothing."""

    label_smoothing: float = flag(0.1, "The target's share for all classes.", at_least=0, below=1)

    head: ClassVar[str] = "logits"

    def check_validation(self, examples: ImageSet, facts: Facts) -> None:
        for name in sorted(set(examples.class_names) - set(facts["class_names"])):
            hint = suggestion(name, facts["class_names"])
            raise UserError(f"The class {name!r} is in validation but not in training.{hint}")

    def build_model(self, facts: Facts) -> keras.Model:
        pixels, features = self.features()
        x = keras.layers.GlobalAveragePooling2D(name="pool")(features)
        logits = keras.layers.Dense(len(facts["class_names"]), dtype="float32", name="logits")(x)
        return keras.Model(pixels, logits, name="classifier")

    def objective(self) -> dict[str, Any]:
        return {
            "loss": keras.losses.CategoricalCrossentropy(
                from_logits=True, label_smoothing=self.label_smoothing
            ),
            "metrics": [keras.metrics.CategoricalAccuracy(name="top1")],
        }

    def training_batch(
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator
    ) -> tuple:
        one_hot = examples.labels[indices, None] == np.arange(len(examples.class_names))
        return self.augment(examples.pixels(indices), rng), one_hot.astype("float32")

    def _log_probabilities(self, model: keras.Model, examples: ImageSet) -> np.ndarray:
        return tf.nn.log_softmax(self.outputs(model, examples)).numpy()

    def score(self, model: keras.Model, examples: ImageSet, facts: Facts) -> dict[str, float]:
        logs = self._log_probabilities(model, examples)
        own = np.take_along_axis(logs, examples.labels_among(facts["class_names"])[:, None], 1)
        ranks = (logs >= own).sum(axis=1)  # A tie counts against the label.
        loss = -(1 - self.label_smoothing) * own.mean() - self.label_smoothing * logs.mean()
        return {"loss": float(loss), **{f"top{k}": float((ranks <= k).mean()) for k in (1, 5)}}

    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Facts) -> list[Section]:
        names = facts["class_names"]
        probabilities = np.exp(self._log_probabilities(model, examples))
        labels = examples.labels_among(names)
        return [
            pictures.confusion(labels, probabilities.argmax(axis=1), names),
            pictures.worst_mistakes(examples, labels, probabilities, names),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts
    ) -> Iterator[dict[str, Any]]:
        examples = self.load(folders.list_inputs(inputs))
        probabilities = np.exp(self._log_probabilities(model, examples))
        for entry, row in zip(examples.entries, probabilities, strict=True):
            best = np.argsort(-row, kind="stable")[: self.top_k]
            classes = [
                {"class": facts["class_names"][x], "probability": float(row[x])} for x in best
            ]
            yield {"input": entry.name, "classes": classes}

    def serving(self, facts: Facts) -> Serving:
        names = [name.encode(errors="surrogateescape") for name in facts["class_names"]]
        return self.serve_images(finish=tf.nn.softmax, class_names=names)

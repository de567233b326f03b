"""Sorts images into a fixed set of classes, which may form a tree.
Data: DATA/{train,val}/<class>/<image>, or DATA/<class>/<image> for a seeded split."""

import dataclasses
from collections.abc import Iterator
from typing import Any, final

import keras
import numpy as np
import tensorflow as tf

from hornwork import serving
from hornwork.data.image_set import ImageSet
from hornwork.data.mixing import Mixing
from hornwork.flags.fields import FlagError, flag
from hornwork.models.backbones.resnet import gates
from hornwork.tasks.base import LATER, Call, Endpoint, Facts, Portable
from hornwork.tasks.class_tree import ClassTree
from hornwork.tasks.classifier import Classifier
from hornwork.tasks.image_folders import ImageFolderTask
from hornwork.training import inference


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classify(Mixing, Classifier, ImageFolderTask):
    """A backbone trained on cross-entropy, or with a hierarchy on the semantic softmax."""

    flip_average: bool = flag(False, "Average with the mirror image.", also_for=LATER)
    skip_alpha: float = flag(
        0.0,
        "Above 0, a ResNet learns to skip blocks. This is the loss for computing them all.",
        at_least=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skip_alpha and not self.is_own_resnet:
            raise FlagError(
                f"--skip_alpha needs --backbone=resnet, resnet18 or resnet34, not {self.backbone}."
            )

    def build_model(self, facts: Facts) -> keras.Model:
        pixels, features = self.last_features(self.skip_alpha)
        x = keras.layers.GlobalAveragePooling2D(name="pool")(features)
        return self.with_head(pixels, x, facts)

    def training_batch(
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        pixels = self.augment(examples.pixels(indices), rng)
        return self.mix(pixels, self.one_hot(examples.labels[indices], facts), rng)

    def _forward(self, call: Call, model: keras.Model, pixels: Any) -> Any:
        logits = call(model, pixels)
        return (logits + call(model, pixels[:, :, ::-1])) / 2 if self.flip_average else logits

    def logits(
        self, model: keras.Model, examples: ImageSet
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in inference.batch_rows(len(examples), self.batch_size):
            yield (
                rows,
                self._forward(inference.call, model, examples.pixels(rows).astype("float32")),
            )

    def thumbnail(self, model: keras.Model, examples: ImageSet, row: int) -> np.ndarray:
        return examples.pixels([row])[0]

    def score(self, model: keras.Model, examples: ImageSet, facts: Facts) -> dict[str, float]:
        scores = super().score(model, examples, facts)
        if self.skip_alpha:
            shares = self.outputs(model, examples, gates).mean(axis=0)
            scores["blocks_computed"] = float(shares.mean())
            scores |= {f"blocks_computed/{n}": float(x) for n, x in enumerate(shares, 1)}
        return scores

    def portable(self, model: keras.Model, facts: Facts) -> Portable:
        tree = ClassTree(facts)

        def chances(call: Call, pixels: Any) -> Any:
            return tf.exp(tree.log_probabilities(self._forward(call, model, pixels)))

        return Portable(self.square, "probabilities", chances)

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        serve = self.endpoint(self.portable(model, facts).function)
        return {"serve": serve, "class_names": serving.names(facts["class_names"])}

"""Sorts images into a fixed set of classes, which may form a tree.
Data: DATA/{train,val}/<class>/<image>, or DATA/<class>/<image> for a seeded split."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, final

import keras
import numpy as np
import tensorflow as tf

from hornwork import serving
from hornwork.data import folders
from hornwork.data.hierarchy import read_hierarchy
from hornwork.data.image_set import ImageSet
from hornwork.data.mixing import Mixing
from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, flag
from hornwork.flags.parsing import suggestion
from hornwork.losses import SemanticSoftmax
from hornwork.metrics import SemanticAccuracy
from hornwork.models.resnet import gates
from hornwork.outputs import Outputs
from hornwork.report import classes as pictures
from hornwork.report.classes import Verdicts
from hornwork.report.sections import Section
from hornwork.tasks.base import LATER, Call, Endpoint, Facts, absolute
from hornwork.tasks.class_tree import ClassTree
from hornwork.tasks.image_folders import ImageFolderTask
from hornwork.training import inference


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classify(Mixing, ImageFolderTask):
    """A backbone trained on cross-entropy, or with a hierarchy on the semantic softmax."""

    label_smoothing: float = flag(0.1, "The target's share for all classes.", at_least=0, below=1)
    hierarchy: str = flag(
        "", "A child,parent table, for a softmax at each level of its tree.", also_for=("resume",)
    )
    flip_average: bool = flag(False, "Average with the mirror image.", also_for=LATER)
    skip_alpha: float = flag(
        0.0,
        "Above 0, a ResNet learns to skip blocks. This is the loss for computing them all.",
        at_least=0,
    )

    head: ClassVar[str] = "logits"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skip_alpha and not self.is_own_resnet:
            raise FlagError(
                f"--skip_alpha needs --backbone=resnet, resnet18 or resnet34, not {self.backbone}."
            )

    def resolved(self) -> Self:
        hierarchy = self.hierarchy and absolute(self.hierarchy)
        return dataclasses.replace(super().resolved(), hierarchy=hierarchy)

    def check_validation(self, examples: ImageSet, facts: Facts) -> None:
        for name in sorted(set(examples.class_names) - set(facts["class_names"])):
            hint = suggestion(name, facts["class_names"])
            raise UserError(f"The class {name!r} is in validation but not in training.{hint}")

    def read_training(self, seed: int) -> tuple[ImageSet, ImageSet, Facts]:
        training, validation, facts = super().read_training(seed)
        if self.hierarchy:
            facts["hierarchy"] = read_hierarchy(Path(self.hierarchy), facts["class_names"])
        return training, validation, facts

    def build_model(self, facts: Facts) -> keras.Model:
        pixels, features = self.last_features(self.skip_alpha)
        x = keras.layers.GlobalAveragePooling2D(name="pool")(features)
        logits = keras.layers.Dense(ClassTree(facts).size, dtype="float32", name="logits")(x)
        return keras.Model(pixels, logits, name="classifier")

    def objective(self, facts: Facts) -> dict[str, Any]:
        smoothing = self.label_smoothing
        if "hierarchy" in facts:
            parents = facts["hierarchy"]["parents"]
            loss, metric = SemanticSoftmax(parents, None, smoothing), SemanticAccuracy(parents)
        else:
            loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=smoothing)
            metric = keras.metrics.CategoricalAccuracy(name="top1")
        return {"loss": loss, "metrics": [metric]}

    def training_batch(
        self, examples: ImageSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        outputs = len(facts["hierarchy"]["names"] if self.hierarchy else facts["class_names"])
        one_hot = examples.labels[indices, None] == np.arange(outputs)
        return self.mix(self.augment(examples.pixels(indices), rng), one_hot.astype("float32"), rng)

    def _forward(self, call: Call, model: keras.Model, pixels: Any) -> Any:
        logits = call(model, pixels)
        return (logits + call(model, pixels[:, :, ::-1])) / 2 if self.flip_average else logits

    def _logits(
        self, model: keras.Model, examples: ImageSet
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in inference.batch_rows(len(examples), self.batch_size):
            yield (
                rows,
                self._forward(inference.call, model, examples.pixels(rows).astype("float32")),
            )

    def _judge(
        self, model: keras.Model, examples: ImageSet, facts: Facts
    ) -> tuple[Verdicts, np.ndarray]:
        """The verdicts, and the totals of `ClassTree.level_scores`."""
        tree, labels = ClassTree(facts), examples.labels_among(facts["class_names"])
        parts, totals = [], np.zeros(3)
        for rows, logits in self._logits(model, examples):
            logs, own = tree.log_probabilities(logits).numpy(), labels[rows]
            own_logs = logs[np.arange(len(rows)), own]
            # A tie counts against the label.
            ranks = 1 + ((logs >= own_logs[:, None]) & tree.rivals(own)).sum(axis=1)
            parts.append(
                (own, ranks, np.exp(own_logs), logs.argmax(axis=1), np.exp(logs.max(axis=1)))
            )
            totals += tree.level_scores(own, logits, self.label_smoothing)
        return Verdicts(*map(np.concatenate, zip(*parts, strict=True))), totals

    def score(self, model: keras.Model, examples: ImageSet, facts: Facts) -> dict[str, float]:
        verdicts, (loss, hits, levels) = self._judge(model, examples, facts)
        scores = {
            "loss": loss / len(examples),
            **{f"top{k}": (verdicts.ranks <= k).mean() for k in (1, 5)},
        }
        if "hierarchy" in facts:
            scores["semantic_top1"] = hits / levels
        if self.skip_alpha:
            shares = self.outputs(gates(model), examples).mean(axis=0)
            scores["blocks_computed"] = shares.mean()
            scores |= {f"blocks_computed/{n}": share for n, share in enumerate(shares, 1)}
        return {name: float(x) for name, x in scores.items()}

    def illustrate(self, model: keras.Model, examples: ImageSet, facts: Facts) -> list[Section]:
        names, verdicts = facts["class_names"], self._judge(model, examples, facts)[0]
        return [
            pictures.confusion(verdicts.labels, verdicts.guesses, names),
            pictures.worst_mistakes(examples, verdicts, names),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        examples, tree = self.load(folders.list_inputs(inputs)), ClassTree(facts)
        for rows, logits in self._logits(model, examples):
            for row, chances in zip(rows, np.exp(tree.log_probabilities(logits)), strict=True):
                best = np.argsort(-chances, kind="stable")[: self.top_k]
                classes = [{**tree.describe(x), "probability": float(chances[x])} for x in best]
                yield {"input": examples.entries[row].name, "classes": classes}

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        tree = ClassTree(facts)

        def chances(call: Call, pixels: Any) -> Any:
            return tf.exp(tree.log_probabilities(self._forward(call, model, pixels)))

        return {"serve": self.endpoint(chances), "class_names": serving.names(facts["class_names"])}

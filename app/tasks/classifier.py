"""What `classify` and `classify_audio` share: the head, its loss, scores and predictions."""

import abc
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np

from hornwork.data import folders
from hornwork.data.file_set import FileSet
from hornwork.data.hierarchy import read_hierarchy
from hornwork.errors import UserError
from hornwork.flags.fields import flag
from hornwork.flags.parsing import suggestion
from hornwork.losses import SemanticSoftmax
from hornwork.metrics import SemanticAccuracy
from hornwork.outputs import Outputs
from hornwork.report import classes as pictures
from hornwork.report.classes import Verdicts
from hornwork.report.sections import Section
from hornwork.tasks.base import Facts, absolute
from hornwork.tasks.class_folders import ClassFolderTask
from hornwork.tasks.class_tree import ClassTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier(ClassFolderTask):
    """An abstract task, trained on cross-entropy or with a hierarchy on the semantic softmax."""

    label_smoothing: float = flag(0.1, "The target's share for all classes.", at_least=0, below=1)
    hierarchy: str = flag(
        "", "A child,parent table, for a softmax at each level of its tree.", also_for=("resume",)
    )

    head: ClassVar[str] = "logits"

    @abc.abstractmethod
    def logits(self, model: keras.Model, examples: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows and the logits of each batch."""

    @abc.abstractmethod
    def thumbnail(self, model: keras.Model, examples: Any, row: int) -> np.ndarray:
        """An example as uint8 pixels."""

    def resolved(self) -> Self:
        hierarchy = self.hierarchy and absolute(self.hierarchy)
        return dataclasses.replace(super().resolved(), hierarchy=hierarchy)

    def check_validation(self, examples: Any, facts: Facts) -> None:
        for name in sorted(set(examples.class_names) - set(facts["class_names"])):
            hint = suggestion(name, facts["class_names"])
            raise UserError(f"The class {name!r} is in validation but not in training.{hint}")

    def read_training(self, seed: int) -> tuple[Any, Any, Facts]:
        training, validation, facts = super().read_training(seed)
        if self.hierarchy:
            facts["hierarchy"] = read_hierarchy(Path(self.hierarchy), facts["class_names"])
        return training, validation, facts

    def with_head(self, inputs: Any, features: Any, facts: Facts) -> keras.Model:
        logits = keras.layers.Dense(ClassTree(facts).size, dtype="float32", name="logits")(features)
        return keras.Model(inputs, logits, name="classifier")

    def one_hot(self, labels: np.ndarray, facts: Facts) -> np.ndarray:
        outputs = len(facts["hierarchy"]["names"] if self.hierarchy else facts["class_names"])
        return (labels[:, None] == np.arange(outputs)).astype("float32")

    def objective(self, facts: Facts) -> dict[str, Any]:
        smoothing = self.label_smoothing
        if "hierarchy" in facts:
            parents = facts["hierarchy"]["parents"]
            loss, metric = SemanticSoftmax(parents, None, smoothing), SemanticAccuracy(parents)
        else:
            loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=smoothing)
            metric = keras.metrics.CategoricalAccuracy(name="top1")
        return {"loss": loss, "metrics": [metric]}

    def _judge(
        self, model: keras.Model, examples: FileSet, facts: Facts
    ) -> tuple[Verdicts, np.ndarray]:
        """The verdicts, and the totals of `ClassTree.level_scores`."""
        tree, labels = ClassTree(facts), examples.labels_among(facts["class_names"])
        parts, totals = [], np.zeros(3)
        for rows, logits in self.logits(model, examples):
            logs, own = tree.log_probabilities(logits).numpy(), labels[rows]
            own_logs = logs[np.arange(len(rows)), own]
            # A tie counts against the label.
            ranks = 1 + ((logs >= own_logs[:, None]) & tree.rivals(own)).sum(axis=1)
            parts.append(
                (own, ranks, np.exp(own_logs), logs.argmax(axis=1), np.exp(logs.max(axis=1)))
            )
            totals += tree.level_scores(own, logits, self.label_smoothing)
        return Verdicts(*map(np.concatenate, zip(*parts, strict=True))), totals

    def score(self, model: keras.Model, examples: Any, facts: Facts) -> dict[str, float]:
        verdicts, (loss, hits, levels) = self._judge(model, examples, facts)
        scores = {
            "loss": loss / len(examples),
            **{f"top{k}": (verdicts.ranks <= k).mean() for k in (1, 5)},
        }
        if "hierarchy" in facts:
            scores["semantic_top1"] = hits / levels
        return {name: float(x) for name, x in scores.items()}

    def illustrate(self, model: keras.Model, examples: Any, facts: Facts) -> list[Section]:
        names, verdicts = facts["class_names"], self._judge(model, examples, facts)[0]
        thumbnail = functools.partial(self.thumbnail, model, examples)
        return [
            pictures.confusion(verdicts.labels, verdicts.guesses, names),
            pictures.worst_mistakes(examples, thumbnail, verdicts, names),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        examples, tree = self.load(folders.list_inputs(inputs, self.medium)), ClassTree(facts)
        for rows, logits in self.logits(model, examples):
            for row, chances in zip(rows, np.exp(tree.log_probabilities(logits)), strict=True):
                best = np.argsort(-chances, kind="stable")[: self.top_k]
                classes = [{**tree.describe(x), "probability": float(chances[x])} for x in best]
                yield {"input": examples.entries[row].name, "classes": classes}

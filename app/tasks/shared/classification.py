"""What `classify` and `classify_audio` share: the head, its loss, scores and predictions."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypeAlias

import keras
import numpy as np

from hornwork.data import labels, splits
from hornwork.data.file_dataset import FileDataset
from hornwork.data.hierarchy import Parents, read_hierarchy
from hornwork.losses import SemanticSoftmax
from hornwork.metrics import SemanticAccuracy
from hornwork.report import classes as pictures
from hornwork.report.classes import Predictions
from hornwork.report.sections import Section
from hornwork.tasks.base import Evaluation
from hornwork.tasks.options.folders import Classifier
from hornwork.tasks.shared.class_folders import ClassMetadata, Files, read_classes
from hornwork.tasks.shared.class_tree import ClassTree
from hornwork.training import headline

# Each batch's example indices and logits.
Logits: TypeAlias = Iterator[tuple[np.ndarray, np.ndarray]]


class Metadata(ClassMetadata):
    hierarchy: NotRequired[Parents]


def tree_of(metadata: Metadata) -> ClassTree:
    return ClassTree(metadata["class_names"], metadata.get("hierarchy"))


def read_training(
    task: Classifier,
    dataset_format: splits.DatasetFormat,
    load: Callable[[Sequence], Files],
    seed: int,
    stored: Metadata | None,
) -> tuple[Files, Files, Metadata]:
    training, validation, classes = read_classes(task, dataset_format, load, seed, stored)
    labels.class_ids(validation.class_names, classes["class_names"])
    metadata: Metadata = {**classes}
    if task.hierarchy:
        metadata["hierarchy"] = read_hierarchy(Path(task.hierarchy), classes["class_names"])
    return training, validation, metadata


def with_head(inputs: Any, features: Any, metadata: Metadata) -> keras.Model:
    logits = keras.layers.Dense(tree_of(metadata).size, dtype="float32", name="logits")(features)
    return keras.Model(inputs, logits, name="classifier")


def one_hot(ids: np.ndarray, metadata: Metadata) -> np.ndarray:
    names = metadata["hierarchy"]["names"] if "hierarchy" in metadata else metadata["class_names"]
    return (ids[:, None] == np.arange(len(names))).astype("float32")


def objective(task: Classifier, metadata: Metadata) -> dict[str, Any]:
    """Use cross-entropy, or the semantic softmax if there is a hierarchy."""
    smoothing = task.label_smoothing
    if "hierarchy" in metadata:
        parents = metadata["hierarchy"]["parents"]
        loss, metric = SemanticSoftmax(parents, None, smoothing), SemanticAccuracy(parents)
    else:
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=smoothing)
        metric = keras.metrics.CategoricalAccuracy(name="top1")
    return {"loss": loss, "metrics": [metric]}


def evaluate(
    task: Classifier, batches: Logits, examples: FileDataset, metadata: Metadata
) -> tuple[dict[str, float], Predictions]:
    tree, chunks, totals = tree_of(metadata), [], np.zeros(3)
    ids = labels.class_ids(examples.class_names, metadata["class_names"])[examples.labels]
    for rows, logits in batches:
        logs, y_true = tree.log_probabilities(logits).numpy(), ids[rows]
        true_logs = logs[np.arange(len(rows)), y_true]
        # A tie counts against the label.
        ranks = 1 + ((logs >= true_logs[:, None]) & tree.competing_classes(y_true)).sum(axis=1)
        chunks.append(
            (y_true, ranks, np.exp(true_logs), logs.argmax(axis=1), np.exp(logs.max(axis=1)))
        )
        totals += tree.level_scores(y_true, logits, task.label_smoothing)
    predictions = Predictions(*map(np.concatenate, zip(*chunks, strict=True)))
    loss, hits, levels = totals
    scores = {"loss": loss / len(examples)}
    scores |= {f"top{k}": (predictions.ranks <= k).mean() for k in (1, 5)}
    if "hierarchy" in metadata:
        scores["semantic_top1"] = hits / levels
    return {name: float(x) for name, x in scores.items()}, predictions


def evaluation(
    scores: dict[str, float],
    predictions: Predictions,
    examples: FileDataset,
    metadata: Metadata,
    report_sections: Callable[[], list[Section]],
) -> Evaluation:
    def by_example() -> Iterator[dict[str, Any]]:
        losses = -np.log(np.maximum(predictions.label_probabilities, 1e-38))
        for row, entry in enumerate(examples.entries):
            yield {
                "input": entry.name,
                "label": metadata["class_names"][predictions.labels[row]],
                "prediction": metadata["class_names"][predictions.guesses[row]],
                "probability": predictions.confidences[row],
                "loss": losses[row],
            }

    top1 = headline.accuracy("top1", predictions.ranks == 1, predictions.labels, examples.groups)
    return Evaluation(scores, report_sections, headline=top1, by_example=by_example)


def mistakes(
    predictions: Predictions, examples: FileDataset, thumbnail: Callable, metadata: Metadata
) -> list[Section]:
    """Return the report's sections. `thumbnail(row)` returns an example as uint8 pixels."""
    names = metadata["class_names"]
    return [
        pictures.by_class(predictions.labels, predictions.guesses, names),
        pictures.confusion(predictions.labels, predictions.guesses, names),
        pictures.worst_mistakes(examples, thumbnail, predictions, names),
    ]


def records(
    task: Classifier, batches: Logits, examples: FileDataset, metadata: Metadata
) -> Iterator[dict[str, Any]]:
    tree = tree_of(metadata)
    for rows, logits in batches:
        is_readable, probabilities = (
            examples.is_readable(rows),
            np.exp(tree.log_probabilities(logits)),
        )
        for row, scores in zip(rows[is_readable], probabilities[is_readable], strict=True):
            best = np.argsort(-scores, kind="stable")[: task.top_k]
            classes = [{**tree.describe(x), "probability": float(scores[x])} for x in best]
            yield {"input": examples.entries[row].name, "classes": classes}

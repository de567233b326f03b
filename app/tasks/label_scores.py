"""What the tasks that label text share: the classes, and scores over them."""

from collections.abc import Iterable, Sequence

import numpy as np

from hornwork.errors import UserError
from hornwork.flags.parsing import suggestion


def class_names(labels: Iterable[str], data: str) -> list[str]:
    names = sorted(set(labels))
    if len(names) < 2:
        raise UserError(f"{data} has one label to train on, {names[0]!r}; it needs two.")
    return names


def class_ids(labels: Sequence[str], names: Sequence[str]) -> np.ndarray:
    ids = {name: n for n, name in enumerate(names)}
    for label in sorted(set(labels) - set(ids)):
        hint = suggestion(label, names)
        raise UserError(f"The label {label!r} is in validation but not in training.{hint}")
    return np.array([ids[label] for label in labels], "int32")


def cross_entropy(probabilities: np.ndarray, labels: np.ndarray) -> float:
    own = probabilities[np.arange(len(labels)), labels].astype("float64")
    return float(-np.log(np.maximum(own, 1e-38)).mean())


def overlap(found: set, wanted: set) -> dict[str, float]:
    hits = len(found & wanted)
    return {
        "f1": 2 * hits / max(len(found) + len(wanted), 1),
        "precision": hits / max(len(found), 1),
        "recall": hits / max(len(wanted), 1),
    }

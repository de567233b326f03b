"""Report sections on a classifier's mistakes."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from hornwork.data.file_dataset import FileDataset
from hornwork.report.sections import Section, card, cards, table, text

_MAX_MATRIX_SIZE = 30
_SHOWN = 24
_MAX_CLASSES = 100


def confusion(
    labels: np.ndarray, predicted: np.ndarray, names: Sequence[str], scope: str = ""
) -> Section:
    """Return the confusion matrix or, with many classes, the most confused pairs.

    `scope` is appended to the note, to say which examples the labels cover.
    """
    counts = Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
    if len(names) > _MAX_MATRIX_SIZE:
        rows = [(names[a], names[b], n) for (a, b), n in counts.most_common() if a != b]
        listing = table(["label", "predicted", "examples"], rows[:_SHOWN])
        return Section("Confusion", f"The most often confused pairs of classes.{scope}", listing)

    def row(label: int) -> str:
        total = max(int((labels == label).sum()), 1)
        cells = ""
        for other in range(len(names)):
            count, color = counts[label, other], "27 138 90" if other == label else "209 64 47"
            shade = 0.7 * (count / total) ** 0.5
            cells += f'<td style="background: rgb({color} / {shade:.2f})">{count or ""}</td>'
        return f"<tr><th>{text(names[label])}</th>{cells}</tr>"

    header = "".join(f"<th>{text(name)}</th>" for name in ["", *names])
    body = "".join(map(row, range(len(names))))
    matrix = f'<table class="matrix"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>'
    return Section("Confusion", f"True classes by row, predictions by column.{scope}", matrix)


def by_class(
    labels: np.ndarray, predicted: np.ndarray, names: Sequence[str], scope: str = ""
) -> Section:
    """Return each class's precision, recall and F1. `scope` is appended to the note."""
    present = np.union1d(labels, predicted)
    *scores, counts = precision_recall_fscore_support(labels, predicted, zero_division=np.nan)
    rows = [
        [
            names[present[n]],
            *("–" if np.isnan(x[n]) else f"{x[n]:.3f}" for x in scores),
            int(counts[n]),
        ]
        for n in np.argsort(scores[-1], kind="stable")[:_MAX_CLASSES]
    ]
    note = f"{len(rows):,} of {len(names):,} classes, lowest F1 first.{scope}"
    return Section("Classes", note, table(["class", "precision", "recall", "F1", "examples"], rows))


class Predictions(NamedTuple):
    """A classifier's results. Each array has one item per example."""

    labels: np.ndarray
    ranks: np.ndarray  # The label's rank among the classes, from 1.
    label_probabilities: np.ndarray
    guesses: np.ndarray
    confidences: np.ndarray  # The probability of the predicted class.


def worst_mistakes(
    examples: FileDataset,
    thumbnail: Callable[[int], np.ndarray],
    predictions: Predictions,
    names: Sequence[str],
) -> Section:
    labels, order = predictions.labels, np.argsort(predictions.label_probabilities)
    wrong = order[predictions.ranks[order] > 1]

    def mistake(row: int) -> str:
        name, predicted_id = examples.entries[row].name, predictions.guesses[row]
        caption = f"predicted {names[predicted_id]} ({predictions.confidences[row]:.0%})"
        return card(thumbnail(row), name, [names[labels[row]], caption, Path(name).name])

    note = f"{len(wrong):,} of {len(labels):,} are wrong, lowest true-class probability first."
    return Section("Worst mistakes", note, cards(map(mistake, wrong[:_SHOWN])))

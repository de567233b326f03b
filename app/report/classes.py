"""Pictures of a classifier's mistakes."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from hornwork.data.file_dataset import FileDataset
from hornwork.report.sections import Section, card, cards, table, text

_LARGEST_MATRIX = 30
_SHOWN = 24
_MOST_CLASSES = 100


def confusion(
    labels: np.ndarray, predicted: np.ndarray, names: Sequence[str], source: str = ""
) -> Section:
    """`source` ends the note, if the labels are of only some examples."""
    counts = Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
    if len(names) > _LARGEST_MATRIX:
        rows = [(names[a], names[b], n) for (a, b), n in counts.most_common() if a != b]
        listing = table(["label", "predicted", "examples"], rows[:_SHOWN])
        return Section(
            "Confusion", f"The pairs of classes that are confused most.{source}", listing
        )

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
    return Section("Confusion", f"Labels by row, predictions by column.{source}", matrix)


def by_class(
    labels: np.ndarray, predicted: np.ndarray, names: Sequence[str], source: str = ""
) -> Section:
    """As for `confusion`."""
    present = np.union1d(labels, predicted)
    *scores, counts = precision_recall_fscore_support(labels, predicted, zero_division=np.nan)
    rows = [
        [
            names[present[n]],
            *("–" if np.isnan(x[n]) else f"{x[n]:.3f}" for x in scores),
            int(counts[n]),
        ]
        for n in np.argsort(scores[-1], kind="stable")[:_MOST_CLASSES]
    ]
    note = f"{len(rows):,} of {len(names):,} classes, from the lowest F1 up.{source}"
    return Section("Classes", note, table(["class", "precision", "recall", "F1", "examples"], rows))


class Predictions(NamedTuple):
    """Arrays with an item for each example."""

    labels: np.ndarray
    ranks: np.ndarray  # The label's rank among the classes, from 1.
    label_probabilities: np.ndarray
    guesses: np.ndarray
    confidences: np.ndarray  # The guess's probability.


def worst_mistakes(
    examples: FileDataset,
    thumbnail: Callable[[int], np.ndarray],
    predictions: Predictions,
    names: Sequence[str],
) -> Section:
    labels, order = predictions.labels, np.argsort(predictions.label_probabilities)
    wrong = order[predictions.ranks[order] > 1]

    def mistake(row: int) -> str:
        name, guess = examples.entries[row].name, predictions.guesses[row]
        caption = f"taken for {names[guess]} ({predictions.confidences[row]:.0%})"
        return card(thumbnail(row), name, [names[labels[row]], caption, Path(name).name])

    note = f"{len(wrong):,} of {len(labels):,} are wrong. The least likely labels come first."
    return Section("Worst mistakes", note, cards(map(mistake, wrong[:_SHOWN])))

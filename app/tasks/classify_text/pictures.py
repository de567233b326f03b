"""A text classifier's mistakes."""

import numpy as np

from hornwork.data import labels
from hornwork.report import classes, texts
from hornwork.report.sections import Section


def mistakes(
    examples: list[list[str]], probabilities: np.ndarray, names: list[str], columns: list[str]
) -> list[Section]:
    """An example is its texts, from `columns`, and then its label."""
    ids, guesses = labels.class_ids([x[-1] for x in examples], names), probabilities.argmax(axis=1)
    rows = []
    for n in np.argsort(-probabilities.max(axis=1)):
        if guesses[n] != ids[n]:
            guess = f"{names[guesses[n]]} ({probabilities[n].max():.0%})"
            rows.append([*(x[:300] for x in examples[n][:-1]), examples[n][-1], guess])
    shown = f"{len(examples):,} evenly spaced examples"
    note, header = f"{len(rows):,} of {shown} are wrong.", [*columns, "label", "taken for"]
    return [
        classes.by_class(ids, guesses, names, f" Of {shown}."),
        classes.confusion(ids, guesses, names, f" Of {shown}."),
        texts.examples("Worst mistakes", note, header, rows),
    ]

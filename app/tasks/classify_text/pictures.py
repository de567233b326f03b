"""A text classifier's mistakes."""

import numpy as np

from hornwork.data import labels
from hornwork.report import classes, texts
from hornwork.report.sections import Section


def mistakes(
    examples: list[list[str]], probabilities: np.ndarray, names: list[str], columns: list[str]
) -> list[Section]:
    """Return the report's sections. Each example holds its texts from `columns`, then its label."""
    y_true, y_pred = (
        labels.class_ids([x[-1] for x in examples], names),
        probabilities.argmax(axis=1),
    )
    rows = []
    for n in np.argsort(-probabilities.max(axis=1)):
        if y_pred[n] != y_true[n]:
            prediction = f"{names[y_pred[n]]} ({probabilities[n].max():.0%})"
            rows.append([*(x[:300] for x in examples[n][:-1]), examples[n][-1], prediction])
    note = f"{len(rows):,} of {len(examples):,} are wrong."
    header = [*columns, "label", "prediction"]
    return [
        classes.by_class(y_true, y_pred, names),
        classes.confusion(y_true, y_pred, names),
        texts.examples("Worst mistakes", note, header, rows),
    ]

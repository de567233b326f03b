"""Report sections that show examples with their labels, as they were read."""

from collections.abc import Callable, Iterable, Sequence, Sized
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from hornwork.data.file_dataset import FileDataset
from hornwork.data.tables.table import Table
from hornwork.report.sections import Section, card, cards, picture, spaced, table

Examples = TypeVar("Examples", bound=Sized)
SHOWN = 8
_THUMBNAILS, _MAX_COLUMNS, _MAX_CHARACTERS = 32, 40, 300
_WAVEFORM_SIDE = 80
_NOTE = "Evenly spaced examples. Check that each has the label that you expect."


def of_splits(
    training: Examples | None, validation: Examples | None, draw: Callable[[Examples], str]
) -> list[Section]:
    splits = {"Training examples": training, "Validation examples": validation}
    return [Section(title, _NOTE, draw(x)) for title, x in splits.items() if x is not None]


def pictures(examples: Sized, draw: Callable[[int], Iterable[tuple[Image.Image, str]]]) -> str:
    """Show the pictures and captions that `draw` returns for a row."""
    return cards(picture(*x) for row in spaced(len(examples), SHOWN) for x in draw(row))


def files(examples: FileDataset, thumbnail: Callable[[np.ndarray], np.ndarray] = np.asarray) -> str:
    """Show files of every class, or of evenly spaced classes if there are many."""
    by_class = np.argsort(examples.labels, kind="stable")
    firsts = np.searchsorted(
        examples.labels[by_class], spaced(len(examples.class_names), _THUMBNAILS)
    )
    rows = by_class[np.union1d(firsts, spaced(len(examples), max(_THUMBNAILS - len(firsts), 1)))]
    shown = zip(examples.arrays(rows), examples.is_readable(rows), rows, strict=True)
    return cards(
        card(thumbnail(array), entry.name, filter(None, [entry.class_name, Path(entry.name).name]))
        for array, is_readable, row in shown
        if is_readable and (entry := examples.entries[row])
    )


def waveform(samples: np.ndarray) -> np.ndarray:
    """Return a thumbnail of the envelope of a sound whose peak is about 1."""
    peaks = [np.abs(x).max(initial=0) for x in np.array_split(samples, _WAVEFORM_SIDE)]
    heights = np.abs(np.linspace(-1, 1, _WAVEFORM_SIDE))[:, None]
    return np.where(heights <= peaks, 60, 255).astype(np.uint8)


def rows(header: Sequence[str], values: Sequence[Sequence[object]]) -> str:
    shown = (values[row][:_MAX_COLUMNS] for row in spaced(len(values), 2 * SHOWN))
    return table(header[:_MAX_COLUMNS], ([_cut(x) for x in cells] for cells in shown))


def columns(source: Table, read: dict[str, Any]) -> str:
    """Show each row's line, and then its values in `read`, which maps headings to columns."""
    shown = spaced(len(source), 2 * SHOWN)
    values = [[source.lines[row], *(x[row] for x in read.values())] for row in shown]
    return rows(["line", *read], values)


def _cut(value: object) -> str:
    shown = f"{value:.10g}" if isinstance(value, float) else str(value)
    return shown if len(shown) <= _MAX_CHARACTERS else f"{shown[:_MAX_CHARACTERS]}…"

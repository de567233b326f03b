"""Report sections that show generated images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hornwork.data.images.image_set import ImageSet
from hornwork.report.sections import Section, cards, picture

_EPOCHS_SHOWN = 4


def by_epoch(paths: Sequence[Path]) -> Section:
    figures = []
    for index in np.unique(np.geomspace(1, len(paths), _EPOCHS_SHOWN).round().astype(int)):
        with Image.open(paths[index - 1]) as image:
            figures.append(picture(image, paths[index - 1].name))
    note = (
        "Each grid is generated from the same noise, with one row per class in a conditional "
        "run. The samples/ folder has a grid for every epoch."
    )
    return Section("Samples", note, cards(figures))


def beside_inputs(
    title: str, examples: ImageSet, rows: np.ndarray, columns: Mapping[str, Any]
) -> Section:
    """Show each example in `rows` on one line, followed by its image from each of `columns`."""
    lines = []
    for index, (row, pixels) in enumerate(zip(rows, examples.pixels(rows), strict=True)):
        named = [(Path(examples.entries[row].name).name, pixels)]
        named += [(name, column[index]) for name, column in columns.items()]
        lines.append(cards(picture(Image.fromarray(x), name) for name, x in named))
    return Section(title, "Evenly spaced images from the validation set.", "".join(lines))

"""Pictures of generated images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.metrics import pairwise_distances

from hornwork.data.image_set import ImageSet
from hornwork.report.sections import Section, card, cards, picture
from hornwork.training.inference import batch_rows

_EPOCHS_SHOWN = 4


def grid(pixels: np.ndarray, columns: int) -> Image.Image:
    framed = np.pad(pixels, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=128)
    rows = framed.reshape(-1, columns, *framed.shape[1:]).swapaxes(1, 2)
    return Image.fromarray(rows.reshape(-1, columns * framed.shape[2], 3))


def by_epoch(paths: Sequence[Path]) -> Section:
    figures = []
    for place in np.unique(np.geomspace(1, len(paths), _EPOCHS_SHOWN).round().astype(int)):
        with Image.open(paths[place - 1]) as image:
            figures.append(picture(image, paths[place - 1].name))
    note = (
        "From the same noise, with a row for each class if there are any. samples/ has every epoch."
    )
    return Section("Samples", note, cards(figures))


def beside_nearest(made: np.ndarray, names: Sequence[str], examples: ImageSet) -> Section:
    def flat(pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(len(pixels), -1).astype("float32")

    batches = map(examples.pixels, batch_rows(len(examples), 64))
    nearest = np.hstack([pairwise_distances(flat(made), flat(x)) for x in batches]).argmin(axis=1)
    figures = []
    for pixels, name, row in zip(made, names, nearest, strict=True):
        real = examples.entries[row].name
        figures.append(card(pixels, name, ["generated", name], "right"))
        figures.append(card(examples.pixels([row])[0], real, ["nearest real", Path(real).name]))
    note = "Samples beside the nearest training images. The scores too compare with those."
    return Section("Copies?", note, cards(figures))


def beside_inputs(
    title: str, examples: ImageSet, rows: np.ndarray, columns: Mapping[str, Any]
) -> Section:
    """A line for each of the examples' `rows`, with its picture from each column."""
    lines = []
    for place, (row, pixels) in enumerate(zip(rows, examples.pixels(rows), strict=True)):
        named = [(Path(examples.entries[row].name).name, pixels)]
        named += [(name, column[place]) for name, column in columns.items()]
        lines.append(cards(picture(Image.fromarray(x), name) for name, x in named))
    return Section(title, "Evenly spaced through the validation images.", "".join(lines))

"""Generated images, in a grid and beside their nearest real images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import pairwise_distances

from hornwork.data.images.image_set import ImageSet
from hornwork.report.sections import Section, card, cards
from hornwork.training.inference import batch_rows


def grid(pixels: np.ndarray, columns: int) -> Image.Image:
    framed = np.pad(pixels, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=128)
    rows = framed.reshape(-1, columns, *framed.shape[1:]).swapaxes(1, 2)
    return Image.fromarray(rows.reshape(-1, columns * framed.shape[2], 3))


def beside_nearest(fake: np.ndarray, names: Sequence[str], examples: ImageSet) -> Section:
    def flat(pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(len(pixels), -1).astype("float32")

    batches = map(examples.pixels, batch_rows(len(examples), 64))
    nearest = np.hstack([pairwise_distances(flat(fake), flat(x)) for x in batches]).argmin(axis=1)
    figures = []
    for pixels, name, row in zip(fake, names, nearest, strict=True):
        real = examples.entries[row].name
        figures.append(card(pixels, name, ["generated", name], "right"))
        figures.append(card(examples.pixels([row])[0], real, ["nearest real", Path(real).name]))
    note = "Each sample is beside its nearest training image. The scores also use training images."
    return Section("Memorization check", note, cards(figures))

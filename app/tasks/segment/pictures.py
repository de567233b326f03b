"""Pictures of masks."""

from collections.abc import Iterable, Mapping, Sequence

import matplotlib
import numpy as np
from PIL import Image

from hornwork.data.formats.mask_values import IGNORED
from hornwork.report import previews
from hornwork.report.sections import Section, cards, picture, swatch, text
from hornwork.tasks.segment.masks import MaskSet

_ALSO_KNOWN_AS = {"dice": "dice (F1)", "accuracy": "accuracy (recall)"}


def palette(colors: list[list[int]] | None) -> np.ndarray:
    """Return a uint8 palette (256, 3): the run's colors, or else easily distinguished ones."""
    if colors and np.max(colors) >= len(colors):  # Gray levels that are ids look alike.
        return np.pad(colors, [(0, 256 - len(colors)), (0, 0)]).astype(np.uint8)
    pairs = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2], bytes=True)[:, :3]
    more = np.random.default_rng(0).integers(40, 256, (IGNORED - len(pairs), 3))
    return np.concatenate([pairs, more, [(0, 0, 0)]]).astype(np.uint8)


def colored(mask: np.ndarray, palette: np.ndarray) -> Image.Image:
    """Return a palette image whose pixel values are still the class ids."""
    image = Image.fromarray(mask)
    image.putpalette(palette.tobytes())
    return image


def overlay(pixels: np.ndarray, mask: np.ndarray, palette: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels // 2 + palette[mask] // 2)


def labeled(examples: MaskSet, palette: np.ndarray) -> str:
    def draw(row: int) -> list[tuple[Image.Image, str]]:
        row, (pixels, mask) = examples.cache.at(examples.items, row)
        name = examples.items[row].image.name
        return [(Image.fromarray(pixels), name), (overlay(pixels, mask, palette), "its mask")]

    return previews.pictures(examples, draw)


def class_table(
    names: Sequence[str], palette: np.ndarray, scores: Mapping[str, np.ndarray]
) -> Section:
    def row(index: int) -> str:
        values = ("–" if np.isnan(x[index]) else f"{x[index]:.3f}" for x in scores.values())
        cells = "".join(f"<td>{text(cell)}</td>" for cell in (index, names[index], *values))
        return f"<tr>{swatch(palette[index])}{cells}</tr>"

    titles = [_ALSO_KNOWN_AS.get(name, name) for name in ("", "id", "class", *scores)]
    header = "".join(f"<th>{title}</th>" for title in titles)
    html = f"<table><tr>{header}</tr>{''.join(map(row, range(len(names))))}</table>"
    return Section("Classes", "A dash marks a score with no pixels to compute it from.", html)


def comparisons(title: str, note: str, examples: Iterable[tuple], palette: np.ndarray) -> Section:
    """Show examples, each a tuple of path, error rate, image, ground truth and prediction."""
    rows = [
        cards(
            [
                picture(Image.fromarray(pixels), path.name),
                picture(colored(labels, palette), "ground truth"),
                picture(colored(predicted, palette), f"prediction, {error:.1%} wrong"),
                picture(overlay(pixels, predicted, palette), "prediction over the image"),
            ]
        )
        for path, error, pixels, labels, predicted in examples
    ]
    return Section(title, f"{note} Ignored pixels are black.", "".join(rows))

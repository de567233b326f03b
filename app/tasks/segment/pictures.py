"""Pictures of masks."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image

from hornwork.report.sections import Section, cards, picture, text
from hornwork.tasks.segment.class_ids import IGNORED


def palette(colors: list[list[int]] | None) -> np.ndarray:
    """uint8 (256, 3): the run's colour table, or else colours that are easy to tell apart."""
    if colors:
        return np.pad(colors, [(0, 256 - len(colors)), (0, 0)]).astype(np.uint8)
    pairs = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2], bytes=True)[:, :3]
    more = np.random.default_rng(0).integers(40, 256, (IGNORED - len(pairs), 3))
    return np.concatenate([pairs, more, [(0, 0, 0)]]).astype(np.uint8)


def colored(mask: np.ndarray, palette: np.ndarray) -> Image.Image:
    """A palette image, whose values are still the ids."""
    image = Image.fromarray(mask)
    image.putpalette(palette.tobytes())
    return image


def overlay(pixels: np.ndarray, mask: np.ndarray, palette: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels // 2 + palette[mask] // 2)


def class_table(
    names: Sequence[str], palette: np.ndarray, scores: Mapping[str, np.ndarray]
) -> Section:
    def row(index: int) -> str:
        swatch = '<td style="background: rgb({} {} {})"></td>'.format(*palette[index])
        values = ("–" if np.isnan(x[index]) else f"{x[index]:.3f}" for x in scores.values())
        cells = "".join(f"<td>{text(cell)}</td>" for cell in (index, names[index], *values))
        return f"<tr>{swatch}{cells}</tr>"

    header = "".join(f"<th>{name}</th>" for name in ("", "id", "class", *scores))
    html = f"<table><tr>{header}</tr>{''.join(map(row, range(len(names))))}</table>"
    return Section("Classes", "A dash marks a score that has no pixel to go by.", html)


def comparisons(
    examples: Iterable[tuple[Path, np.ndarray, np.ndarray, np.ndarray]], palette: np.ndarray
) -> Section:
    """Each example is a path, its pixels, its labels and the prediction."""
    rows = [
        cards(
            [
                picture(Image.fromarray(pixels), path.name),
                picture(colored(labels, palette), "labels"),
                picture(colored(predicted, palette), "prediction"),
                picture(overlay(pixels, predicted, palette), "prediction over the image"),
            ]
        )
        for path, pixels, labels, predicted in examples
    ]
    note = "Evenly spaced through the validation images. Ignored pixels are black."
    return Section("Masks", note, "".join(rows))

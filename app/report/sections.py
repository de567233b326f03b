"""Pieces of the report. Users' text enters the page only through `text`."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from hornwork.core.console import printable

_LARGEST_THUMBNAIL, _LARGEST_PICTURE = 96, 400


class Section(NamedTuple):
    """A part of report.html. `title` and `note` are text; escape any text that goes in `html`."""

    title: str
    note: str
    html: str


def spaced(count: int, shown: int) -> np.ndarray:
    """Up to `shown` rows, from the first of `count` to the last."""
    return np.unique(np.linspace(0, count - 1, shown).round().astype(int))


def text(value: object) -> str:
    return html.escape(printable(str(value)))


def without_folders(name: str) -> str:
    """A report is handed on, and a whole path may name its user, a client or a project."""
    return f"…/{Path(name).name}" if Path(name).is_absolute() else name


def _image(png: io.BytesIO, description: str, style: str) -> str:
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    description = text(description)
    return f'<img class="{style}" src="{source}" alt="{description}" title="{description}">'


def plot(figure: Figure, description: str) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return _image(png, description, "plot")


def card(pixels: np.ndarray, name: str, lines: Iterable[str], style: str = "") -> str:
    """A thumbnail that shows `name` under the pointer, over some lines of text."""
    image, png = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_LARGEST_THUMBNAIL, _LARGEST_THUMBNAIL))
    image.save(png, "png")
    caption = "<br>".join(map(text, lines))
    picture = _image(png, without_folders(name), "thumbnail")
    return f'<figure class="{style}">{picture}<figcaption>{caption}</figcaption></figure>'


def picture(image: Image.Image, caption: str) -> str:
    """A figure of which four fill a row."""
    image, png = image.copy(), io.BytesIO()
    image.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
    image.save(png, "png")
    shown = _image(png, caption, "picture")
    return f'<figure class="wide">{shown}<figcaption>{text(caption)}</figcaption></figure>'


def cards(items: Iterable[str]) -> str:
    return f'<div class="cards">{"".join(items)}</div>'


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"

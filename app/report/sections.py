"""Building blocks of the report. User text must be escaped by `text` to enter the page."""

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

_MAX_THUMBNAIL_SIZE, _MAX_PICTURE_SIZE = 96, 400


class Section(NamedTuple):
    """A section of report.html. `title` and `note` are plain text. Escape any text in `html`."""

    title: str
    note: str
    html: str


def spaced(count: int, shown: int) -> np.ndarray:
    """Return up to `shown` evenly spaced indices from 0 to `count` − 1."""
    return np.unique(np.linspace(0, count - 1, shown).round().astype(int))


def text(value: object) -> str:
    return html.escape(printable(str(value)))


def without_folders(name: str) -> str:
    """Reduce an absolute path to its last part. Folders may reveal a user, client or project."""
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
    """Return the HTML of a thumbnail, with `name` as its tooltip and `lines` as its caption."""
    image, png = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_MAX_THUMBNAIL_SIZE, _MAX_THUMBNAIL_SIZE))
    image.save(png, "png")
    caption = "<br>".join(map(text, lines))
    picture = _image(png, without_folders(name), "thumbnail")
    return f'<figure class="{style}">{picture}<figcaption>{caption}</figcaption></figure>'


def picture(image: Image.Image, caption: str) -> str:
    """Return the HTML of a captioned image, a quarter of the page wide."""
    image, png = image.copy(), io.BytesIO()
    image.thumbnail((_MAX_PICTURE_SIZE, _MAX_PICTURE_SIZE))
    image.save(png, "png")
    shown = _image(png, caption, "picture")
    return f'<figure class="wide">{shown}<figcaption>{text(caption)}</figcaption></figure>'


def swatch(color: Sequence[int]) -> str:
    """Return a table cell in an RGB color."""
    return '<td style="background: rgb({} {} {})"></td>'.format(*color)


def cards(items: Iterable[str]) -> str:
    return f'<div class="cards">{"".join(items)}</div>'


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"

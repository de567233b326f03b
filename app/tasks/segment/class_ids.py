"""What the values in a mask mean."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from hornwork.core.errors import UserError
from hornwork.data.tables.table_files import read_table, read_text

# Masks are held and written as bytes, and this one stands for the ignored class.
IGNORED = 255


def read_names(path: Path) -> list[str]:
    """One name on a line, from id 0 on. A line that starts with # is a comment."""
    lines = [line.strip() for line in read_text(path).strip().splitlines()]
    return _distinct(path, [line for line in lines if line and not line.startswith("#")])


def read_colors(path: Path) -> tuple[list[str], list[list[int]]]:
    names, colors = [], []
    for line, (name, *values) in read_table(path, ("name", "r", "g", "b")):
        values = [x.removesuffix(".0") for x in values]
        if not name or not all(x.isdecimal() and int(x) < 256 for x in values):
            raise UserError(
                f"{path}, line {line}: expected name,r,g,b with whole numbers from 0 to 255, "
                f"not {[name, *values]}."
            )
        if (color := list(map(int, values))) in colors:
            raise UserError(f"{path}, line {line}: another class has the colour {color}.")
        names.append(name)
        colors.append(color)
    return _distinct(path, names), colors


def _distinct(path: Path, names: list[str]) -> list[str]:
    if not 2 <= len(names) <= IGNORED:
        raise UserError(f"{path} names {len(names)} classes. It must name from 2 to {IGNORED}.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{path} names {twice[0]!r} twice.")
    return names


def to_ids(
    mask: Image.Image, classes: int, ignore_class: int, colors: Sequence[Sequence[int]] | None
) -> np.ndarray:
    """uint8 (height, width). A ValueError names the first value that is no class."""
    ids = _by_value(mask) if colors is None else _by_color(mask, colors)
    is_ignored = ids == ignore_class
    if len(unknown := ids[~is_ignored & ((ids < 0) | (ids >= classes))]):
        raise ValueError(
            f"it holds {unknown[0]}, which is neither a class from 0 to {classes - 1} nor "
            f"--ignore_class={ignore_class}"
        )
    return np.where(is_ignored, IGNORED, ids).astype(np.uint8)


def _by_value(mask: Image.Image) -> np.ndarray:
    values = np.asarray(mask)  # Of a palette image, these are its indices.
    if mask.mode == "F":
        raise ValueError("its pixels are not whole numbers")
    if mask.mode in ("LA", "PA"):
        values = values[..., 0]
    elif values.ndim == 3:
        if (values[..., :3] != values[..., :1]).any():
            raise ValueError("it is in colour, so give the classes' colours with --colors")
        values = values[..., 0]
    return values.astype(np.int32)


def _by_color(mask: Image.Image, colors: Sequence[Sequence[int]]) -> np.ndarray:
    pixels, shifts = np.asarray(mask.convert("RGB")), np.array([2**16, 2**8, 1], np.int32)
    codes, known = pixels @ shifts, np.array(colors) @ shifts
    order = np.argsort(known)
    ids = order[np.searchsorted(known[order], codes).clip(max=len(known) - 1)]
    if len(unknown := pixels[known[ids] != codes]):
        raise ValueError(f"it holds the colour {unknown[0].tolist()}, which --colors lacks")
    return ids

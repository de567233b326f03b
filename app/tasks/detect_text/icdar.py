"""Label files in the ICDAR format: x1,y1,x2,y2,x3,y3,x4,y4,text on each line."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hornwork.core.errors import UserError
from hornwork.data.formats.pairing import Annotations, ending_in
from hornwork.data.tables.cells import guess_separator
from hornwork.data.text.text_files import numbered_lines

_HEADER = ["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"]
_NUMBER = re.compile(r"[-+]?(\d{1,9}(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?")
_UNREADABLE = "###"


class Quads(NamedTuple):
    corners: np.ndarray  # (boxes, 4, 2)
    is_ignored: np.ndarray
    lines: list[int]  # Each box's line number in its file.


FORMAT = Annotations(
    ("labels",), "label file", ending_in(".txt", ".csv", ".tsv"), prefix="gt_"
).dataset_format


def _cells(line: str) -> list[str]:
    """Split a line. The separator is detected from the corners, as the text may contain any."""

    def corner_cells(cells: list[str]) -> int:
        return sum(bool(_NUMBER.fullmatch(x)) or x.lower() in _HEADER for x in cells[:8])

    separator = guess_separator(line, ",;\t", corner_cells)
    return [cell.strip().strip('"') for cell in line.split(separator)]


def read_quads(path: Path, encoding: str) -> Quads:
    lines = numbered_lines(path, encoding)
    rows = [(number, _cells(line)) for number, line in lines if line.strip(",;\t ")]
    headers = [n for n, (_, row) in enumerate(rows) if [x.lower() for x in row[:8]] == _HEADER]
    if headers and not any(_leading_numbers(row) >= 8 for _, row in rows[: headers[0]]):
        rows = rows[headers[0] + 1 :]
    for number, row in rows:
        if _leading_numbers(row) < 8:
            raise UserError(
                f"{path}, line {number}: expected {','.join(_HEADER)},text with a point for "
                f"decimals, not {','.join(row)[:80]!r}."
            )
        if _leading_numbers(row) >= 12:  # Allows a text such as 1,000,000.
            raise UserError(f"{path}, line {number} has more than four corners. Give only four.")
    return Quads(
        np.array([row[:8] for _, row in rows], float).reshape(-1, 4, 2),
        np.array([[x for x in row[8:] if x][-1:] == [_UNREADABLE] for _, row in rows], bool),
        [number for number, _ in rows],
    )


def _leading_numbers(row: list[str]) -> int:
    """Count the numeric cells at the start of `row`."""
    return next((n for n, cell in enumerate(row) if not _NUMBER.fullmatch(cell)), len(row))

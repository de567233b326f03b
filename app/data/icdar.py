"""Labels as ICDAR's competitions give them: x1,y1,x2,y2,x3,y3,x4,y4,text on each line."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hornwork.data.pairs import Annotations
from hornwork.data.text_files import numbered_lines
from hornwork.errors import UserError

_HEADER = ["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"]
_NUMBER = re.compile(r"[-+]?(\d{1,9}(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?")
_UNREADABLE = "###"


class Quads(NamedTuple):
    corners: np.ndarray  # (boxes, 4, 2)
    is_ignored: np.ndarray
    lines: list[int]


def _text_files(files: Iterable[Path]) -> list[Path]:
    return [x for x in files if x.suffix.lower() in (".txt", ".csv", ".tsv")]


LABELS = Annotations("labels", "label file", _text_files, prefix="gt_")


def _cells(line: str) -> list[str]:
    """The separator is the first that gives eight cells. The text may hold any."""
    first = sorted((x for x in ",;\t" if line.count(x) >= 7), key=line.index)
    return [cell.strip().strip('"') for cell in line.split(first[0] if first else ",")]


def read_quads(path: Path, encoding: str) -> Quads:
    lines = numbered_lines(path, encoding)
    rows = [(number, _cells(line)) for number, line in lines if line.strip(",;\t ")]
    headers = [n for n, (_, row) in enumerate(rows) if [x.lower() for x in row[:8]] == _HEADER]
    if headers and not any(_numbers(row) >= 8 for _, row in rows[: headers[0]]):
        rows = rows[headers[0] + 1 :]
    for number, row in rows:
        if _numbers(row) < 8:
            raise UserError(
                f"{path}, line {number}: expected {','.join(_HEADER)},text with a point for "
                f"decimals, not {','.join(row)[:80]!r}."
            )
        if _numbers(row) >= 12:  # A text such as 1,000,000 passes.
            raise UserError(f"{path}, line {number} has more than four corners.")
    return Quads(
        np.array([row[:8] for _, row in rows], float).reshape(-1, 4, 2),
        np.array([[x for x in row[8:] if x][-1:] == [_UNREADABLE] for _, row in rows], bool),
        [number for number, _ in rows],
    )


def _numbers(row: list[str]) -> int:
    """How many cells at its start are numbers."""
    return next((n for n, cell in enumerate(row) if not _NUMBER.fullmatch(cell)), len(row))

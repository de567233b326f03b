"""Splitting delimited text into cells, and detecting its separator."""

import contextlib
import csv
import gc
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hornwork.core.errors import UserError
from hornwork.data.tables.table import Rows


def guess_separator(text: str, candidates: Sequence[str], fit: Callable[[list[str]], int]) -> str:
    """Return the candidate with the highest total `fit` over all rows. The first wins ties."""

    def total(separator: str) -> int:
        return sum(fit(cells) for _, cells in read_rows(Path(), text, separator, strict=False))

    return max(candidates, key=total)


@contextlib.contextmanager
def _parsing(length: int) -> Iterator[None]:
    """Raise `csv`'s process-wide field size limit for a block, as a cell may be a document.

    The garbage collector pauses too, or it would scan the growing list of rows again and again.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    previous = csv.field_size_limit(max(length, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(previous)
        if was_collecting:
            gc.enable()


def read_rows(path: Path, text: str, separator: str, strict: bool = True, **dialect: Any) -> Rows:
    """Return (line number, cells) for each nonblank row, without trailing empty cells."""
    return [(n, trimmed(x)) for n, x in whole_rows(path, text, separator, strict, **dialect)]


def whole_rows(path: Path, text: str, separator: str, strict: bool = True, **dialect: Any) -> Rows:
    """Return the rows as `read_rows` does, but keep trailing empty cells."""
    if separator == "::":  # As in MovieLens, which quotes nothing. `csv` takes one character.
        text, separator, dialect = text.replace("::", "\0"), "\0", {"quoting": csv.QUOTE_NONE}
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict, **dialect
    )
    rows, line = [], 1
    try:
        with _parsing(len(text)):
            for cells in reader:
                if any(stripped := list(map(str.strip, cells))):
                    rows.append((line, stripped))
                line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a quoted cell is not closed properly ({error}). Inside "
            'a quoted cell, write a quote mark as "".'
        ) from None
    return rows


def trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]

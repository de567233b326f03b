"""Small tables, as people type them or spreadsheets save them."""

import csv
import io
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from hornwork.errors import UserError

_SEPARATORS = ",;\t|"

Rows = list[tuple[int, list[str]]]


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    return unicodedata.normalize("NFC", text)  # As for the names of folders.


def read_table(path: Path, columns: Sequence[str]) -> Rows:
    """Each row's line number, and its cells in the order of `columns`.

    The header may stand under a title, and have other columns or another order. A table with no
    header must have just these columns.
    """
    text = read_text(path)
    readings = [_rows(path, text, separator) for separator in _SEPARATORS]
    for rows in readings:
        for start, (_, header) in enumerate(rows):
            names = [cell.casefold() for cell in header]
            if all(names.count(column) == 1 for column in columns):
                places = [names.index(column) for column in columns]
                body = [row for row in rows[start + 1 :] if row[1] != header]
                for line, _ in (row for row in body if len(row[1]) > len(header)):
                    raise UserError(f"{path}, line {line}: more cells than the header has.")
                return [(line, [(x + [""] * len(header))[n] for n in places]) for line, x in body]
    rows = max(readings, key=lambda rows: sum(len(cells) == len(columns) for _, cells in rows))
    if max((len(cells) for _, cells in rows), default=0) == len(columns):
        return [(line, x + [""] * (len(columns) - len(x))) for line, x in rows]
    raise UserError(f"{path} must be a table with the header {','.join(columns)}.")


def _rows(path: Path, text: str, separator: str) -> Rows:
    """Without blank rows, and without the empty cells that end a row."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}.") from None
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in rows if row[1]]

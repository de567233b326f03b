"""Tables, as people type them or spreadsheets save them."""

import csv
import dataclasses
import json
import re
import statistics
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data.tables.cells import guess_separator, read_rows
from hornwork.data.tables.table import Rows, Table, plain
from hornwork.data.text import text_files

JSON_LINES = (".jsonl", ".ndjson", ".json")
DELIMITED = (".csv", ".tsv", ".txt")
ENDINGS = (*DELIMITED, *JSON_LINES)
_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50


def read_text(path: Path) -> str:
    return unicodedata.normalize("NFC", text_files.read_text(path))  # As for the names of folders.


def read_table(path: Path, columns: Sequence[str]) -> Rows:
    """Each row's line number, and its cells in the order of `columns`. Cells may be empty.

    The header may stand under a title, and have other columns or another order. A table with no
    header must have just these columns.
    """
    text = read_text(path)
    if (table := _under_header(path, text, columns)) is not None:
        return table.rows(columns)
    separator = guess_separator(text, _SEPARATORS, lambda cells: len(cells) == len(columns))
    rows = read_rows(path, text, separator, strict=False)
    if max((len(cells) for _, cells in rows), default=0) == len(columns):
        return [(line, x + [""] * (len(columns) - len(x))) for line, x in rows]
    raise UserError(f"{path} must be a table with the header {','.join(columns)}.")


def read_columns(path: Path, columns: dict[str, str], encoding: str) -> Rows:
    """As `read_table`, for a table with a header or for JSON Lines, and with no empty cell.

    `columns` has each column's name under the flag that gives it.
    """
    names = list(columns.values())
    if path.suffix.lower() in JSON_LINES:
        _check_distinct(columns)
        lines = text_files.numbered_lines(path, encoding)
        rows = [(n, _record(f"{path}, line {n}", x, columns)) for n, x in lines]
        table = Table.of(path, "", names, rows)
    else:
        table = read_whole(path, columns, encoding)
    for name in names:
        table.filled_column(name)
    return table.rows(names)


def read_whole(path: Path, columns: dict[str, str], encoding: str, in_order: int = 0) -> Table:
    """The table whose header has `columns`, which are each under the flag that gives it.

    Columns named by number are those of a table with no header. So is one that has just the first
    `in_order` or more of `columns`, in that order.
    """
    _check_distinct(columns)
    text, names = text_files.read_text(path, encoding), list(columns.values())
    if len(names) > 1 and all(x.isdecimal() for x in names):
        return _without_header(path, text, max(map(int, names)))
    if (table := _under_header(path, text, names[: in_order or None])) is not None:
        return table
    if in_order:
        table = _without_header(path, text, in_order)
        if in_order <= len(table.header) <= len(names):
            return dataclasses.replace(table, header=names[: len(table.header)])
    first = text.strip().partition("\n")[0][:100]
    flags = " and ".join(", ".join(x for x in columns if x.startswith("--")).rsplit(", ", 1))
    raise UserError(
        f"{path} has no header with {', '.join(map(repr, names))}; it starts with {first!r}."
        + (flags and f" Name its columns with {flags}.")
    )


def _check_distinct(columns: dict[str, str]) -> None:
    if len(set(map(plain, columns.values()))) < len(columns):
        raise UserError(f"{' and '.join(columns)} must name different columns.")


def _without_header(path: Path, text: str, fewest: int) -> Table:
    text = re.sub(r"\A(\s*#.*\n)+", lambda comments: "\n" * comments[0].count("\n"), text)
    separator = guess_separator(text, "\t;|, ", lambda cells: len(cells) >= fewest)
    rows = read_rows(path, text, separator)
    width = statistics.mode([len(cells) for _, cells in rows] or [fewest])
    for line, cells in rows:
        if len(cells) != width:
            problem = f"{len(cells)} cell(s), where most rows have {width}"
            raise UserError(f"{path}, line {line}: {problem}.")
    return Table.of(path, separator, [str(n + 1) for n in range(width)], rows)


def check_spelling(path: Path | str, names: Iterable[str]) -> None:
    """A name typed in two ways would silently become two."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", key)
        if (other := seen.setdefault(key, name)) != name:
            raise UserError(f"{path} has both {other!r} and {name!r}. Spell it one way.")


def _under_header(path: Path, text: str, columns: Sequence[str]) -> Table | None:
    lines, wanted = text.split("\n", _LINES_ABOVE_HEADER), list(map(plain, columns))
    separators = "\t" + _SEPARATORS if path.suffix.lower() == ".tsv" else _SEPARATORS

    def width_as_header(cells: list[str]) -> int:
        return len(cells) if set(wanted) <= set(map(plain, cells)) else 0

    for above, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        separator = guess_separator(line, separators, width_as_header)
        header = next((cells for _, cells in read_rows(path, line, separator, strict=False)), [])
        if not width_as_header(header):
            continue
        if twice := [x for x in wanted if list(map(plain, header)).count(x) > 1]:
            raise UserError(f"{path}, line {above + 1}: two columns are named {twice[0]!r}.")
        below = "\n" * (above + 1) + "\n".join(lines[above + 1 :])
        may_be_bare = separator == "\t" and '"' not in line
        return Table.of(path, separator, header, _body(path, below, separator, header, may_be_bare))
    return None


def _body(path: Path, text: str, separator: str, header: list[str], may_be_bare: bool) -> Rows:
    rows = _tab_rows(path, text, len(header)) if may_be_bare else read_rows(path, text, separator)
    for line, cells in rows:
        if len(cells) > len(header):
            raise UserError(
                f"{path}, line {line}: more cells than the header has. Put a cell that holds "
                f"{separator!r} in double quotes."
            )
    return [row for row in rows if row[1] != header]  # Files that were joined repeat it.


def _tab_rows(path: Path, text: str, width: int) -> Rows:
    """Spreadsheets quote the cells of such files. Corpora do not, and hold bare quote marks."""
    bare = read_rows(path, text, "\t", quoting=csv.QUOTE_NONE)
    try:
        quoted = read_rows(path, text, "\t")
    except UserError:
        return bare
    is_row_a_line = width > 1 and all(len(cells) == width for _, cells in bare)
    return bare if is_row_a_line and len(quoted) != len(bare) else quoted


def _record(where: str, line: str, columns: dict[str, str]) -> list[str]:
    try:
        record = json.loads(line)
        fields = {plain(name): value for name, value in record.items()}
    except (ValueError, AttributeError):
        raise UserError(f"{where}: not a JSON object. JSON Lines has one on each line.") from None
    cells = []
    for flag, name in columns.items():
        if plain(name) not in fields:
            raise UserError(f"{where}: no {name!r} among {', '.join(record)}. Name it with {flag}.")
        if isinstance(value := record.get(name, fields[plain(name)]), list | dict):
            raise UserError(f"{where}: {name!r} must be a text or a number.")
        cell = "" if value is None else value if isinstance(value, str) else json.dumps(value)
        if cell.encode(errors="ignore").decode() != cell:
            raise UserError(f"{where}: {name!r} holds half of a surrogate pair.")
        cells.append(cell.strip())
    return cells

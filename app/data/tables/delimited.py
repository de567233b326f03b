"""Reading delimited text as a table: finding the header and checking the row lengths."""

import csv
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.tables.cells import guess_separator, read_rows, trimmed, whole_rows
from hornwork.data.tables.table import Rows, Table
from hornwork.data.text import text_files

SEPARATORS = (",", ";", "\t", "|", "::")
LINES_ABOVE_HEADER = 50
# If more rows than this are short, assume that the writer omits trailing empty cells.
_RARE_FRACTION = 0.05
ShortRows = Literal["refuse", "warn", "allow"]


def under_header(
    path: Path,
    text: str,
    is_header: Callable[[list[str]], bool],
    skips: bool | None,
    short_rows: ShortRows,
) -> Table | None:
    """Return the table under the first widest line that passes `is_header`, skipping any title."""
    lines = text.split("\n", LINES_ABOVE_HEADER)
    if not (candidates := list(_headers(path, lines[:LINES_ABOVE_HEADER], is_header))):
        return None
    above, separator, header = candidates[0]
    for later in candidates[1:]:
        # A data row may contain a column name too, but is then no wider than the header.
        if len(header) == 1 < len(later[2]) or (
            later[1] == separator and len(later[2]) > len(header)
        ):
            above, separator, header = later
    below = "\n" * (above + 1) + "\n".join(lines[above + 1 :])
    may_be_bare = separator == "\t" and '"' not in lines[above]
    rows = (
        _tab_rows(path, below, len(header)) if may_be_bare else whole_rows(path, below, separator)
    )
    # Joined files repeat headers.
    rows = [row for row in rows if row[1][0] != header[0] or trimmed(row[1]) != header]
    width = len(header)
    problems = _too_short(path, rows, width, short_rows)
    for line in (line for line, cells in rows if any(cells[width:])):
        problems[line] = (
            f"more cells than the header has. Put a cell that holds {separator!r} in double quotes."
        )
    handle_bad_rows([f"{path}, line {n}: {x}" for n, x in sorted(problems.items())], skips)
    return Table.of(path, separator, header, [row for row in rows if row[0] not in problems])


def _headers(
    path: Path, lines: list[str], is_header: Callable[[list[str]], bool]
) -> Iterator[tuple[int, str, list[str]]]:
    separators = ("\t", *SEPARATORS) if text_files.ending(path) == ".tsv" else SEPARATORS
    for above, line in enumerate(lines):
        separator = guess_separator(line, separators, lambda cells: is_header(cells) * len(cells))
        for _, cells in read_rows(path, line, separator, strict=False):
            if is_header(cells):
                yield above, separator, cells


def _too_short(path: Path, rows: Rows, width: int, short_rows: ShortRows) -> dict[int, str]:
    """Return the error message of each rejected short row, by line number."""
    lines = [line for line, cells in rows if len(cells) < width]
    if short_rows == "refuse" and len(lines) <= max(_RARE_FRACTION * len(rows), 1):
        return dict.fromkeys(lines, "fewer cells than the header has, so some may be shifted.")
    if lines and short_rows != "allow":
        logger.warning(
            f"{len(lines):,} row(s) of {path} have fewer cells than the header, first on "
            f"line {lines[0]}. Treating their last cells as empty."
        )
    return {}


def _tab_rows(path: Path, text: str, width: int) -> Rows:
    """Parse tab-separated rows, with quoting (spreadsheets) or with literal quotes (corpora)."""
    bare = whole_rows(path, text, "\t", quoting=csv.QUOTE_NONE)
    try:
        quoted = whole_rows(path, text, "\t")
    except UserError:
        return bare
    is_row_a_line = width > 1 and all(len(trimmed(cells)) == width for _, cells in bare)
    return bare if is_row_a_line and len(quoted) != len(bare) else quoted


def bare_rows(path: Path, text: str, min_columns: int) -> tuple[str, Rows]:
    """Return the separator and rows of a file without a header, skipping leading comments."""
    text = re.sub(r"\A(\s*#.*\n)+", lambda comments: "\n" * comments[0].count("\n"), text)
    separator = guess_separator(
        text, ("::", "\t", ";", "|", ",", " "), lambda x: len(x) >= min_columns
    )
    return separator, read_rows(path, text, separator)


def numbered(path: Path, separator: str, rows: Rows, min_columns: int, skips: bool | None) -> Table:
    """Return a table of headerless rows, with columns named "1", "2" and so on."""
    width = statistics.mode([len(cells) for _, cells in rows] or [min_columns])
    problems = [
        f"{path}, line {line}: {len(cells)} cell(s), where most rows have {width}."
        for line, cells in rows
        if len(cells) != width
    ]
    handle_bad_rows(problems, skips)
    rows = [row for row in rows if len(row[1]) == width]
    return Table.of(path, separator, [str(n + 1) for n in range(width)], rows)

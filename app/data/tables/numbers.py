"""A column's numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable

import numpy as np

from hornwork.data.tables.table import Table

_GAPS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"])
_LOOKALIKES = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_NUMBERS = {
    name: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for name, (mark, other) in _MARKS.items()
}
# Also with a currency, a unit or a bound, as in "$5", "5 kg", "(5)" and "<5".
_LIKE_A_NUMBER = re.compile(r"([A-Z]{3} |[A-Z]?\W+)?\d[\d.,' ]*([eE][-+]?\d+)?\s?\S{0,6}")


def _value(cell: str, decimal: str) -> float | None:
    """NaN for a gap, and None for what is no number."""
    if cell.casefold() in _GAPS:
        return math.nan
    if not _NUMBERS[decimal].fullmatch(cell := cell.translate(_LOOKALIKES)):
        return None
    mark, other = _MARKS[decimal]
    value = float(re.sub(f"[{other} ']", "", cell).replace(mark, "."))
    return value if math.isfinite(value) else None


def are_numbers(cells: Iterable[str]) -> bool:
    """Whether a column is meant to hold numbers, even if some of it cannot be read as such."""
    values = {x.translate(_LOOKALIKES) for x in cells if x.casefold() not in _GAPS}
    return 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(x)) for x in values) >= len(values)


def read_numbers(table: Table, name: str, decimal: str, remedy: str = "") -> np.ndarray:
    """Float64, with NaN for gaps. `decimal` is "point", "comma" or "auto"."""
    cells = table.column(name).tolist()
    marks = list(_MARKS) if decimal == "auto" else [decimal]
    readings = {mark: {x: _value(x, mark) for x in set(cells)} for mark in marks}
    if not (whole := [mark for mark, x in readings.items() if None not in x.values()]):
        best = min(readings.values(), key=lambda values: sum(values[x] is None for x in cells))
        row = next(n for n, x in enumerate(cells) if best[x] is None)
        problem = f"{cells[row]!r} in {name!r} is not a plain number, written as the others are."
        raise table.error(row, f"{problem} {remedy}".strip())
    values = {mark: np.array([readings[mark][x] for x in cells], float) for mark in whole}
    differing = np.flatnonzero(abs(values[whole[0]] - values[whole[-1]]) > 0)
    return values[_file_mark(table, name, differing[0]) if len(differing) else whole[0]]


def read_all_numbers(table: Table, name: str, decimal: str, remedy: str = "") -> np.ndarray:
    """As `read_numbers`, with no gap."""
    values = read_numbers(table, name, decimal, remedy)
    table.refuse(np.isnan(values), lambda _: f"{name!r} has no value.")
    return values


def _file_mark(table: Table, name: str, row: int) -> str:
    """For a column in which each number is like 1.234 or 1,234."""
    cell = table.column(name)[row]
    # Where commas mark decimals, they part no cells.
    if "." in cell and table.separator in ", " and len(table.header) > 1:
        return "point"
    shown: set[str] = set()
    for other in set(table.all_cells.ravel()):
        fitting = [mark for mark in _MARKS if _value(other, mark) is not None]
        shown.update(fitting if len(fitting) == 1 else ())
    if len(shown) != 1:
        problem = f"{cell!r} in {name!r} may have a decimal mark or a thousands separator."
        raise table.error(row, f"{problem} Give --decimal=point or --decimal=comma.")
    return shown.pop()

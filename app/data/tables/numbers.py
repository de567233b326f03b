"""A column's numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from hornwork.data.tables.table import Table, Typed

GAPS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"])
_LOOKALIKES = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")
MARKS = {"point": (".", ","), "comma": (",", ".")}
_NUMBERS = {
    name: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for name, (mark, other) in MARKS.items()
}
_CURRENCY = r"(?:[A-Z]{1,2}\$|[$¢£¤¥₠-₿])"
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<before>{_CURRENCY}) ?)?(?P<number>.+?)(?: ?(?P<after>%|{_CURRENCY}))?"
)
# Also with a currency, a unit or a bound, as in "$5", "5 kg", "(5)" and "<5".
_LIKE_A_NUMBER = re.compile(r"([A-Z]{3} |[A-Z]?\W+)?\d[\d.,' ]*([eE][-+]?\d+)?\s?\S{0,6}")


def _split(cell: str) -> tuple[str, str]:
    """The number, and its percent or currency sign if it has one."""
    match = _WITH_UNIT.fullmatch(cell.translate(_LOOKALIKES))
    if not match or (match["before"] and match["after"]):
        return cell, ""
    return match["sign"] + match["number"], match["before"] or match["after"] or ""


def _value(cell: str, decimal: str) -> float | None:
    """NaN for a gap, and None for what is no number."""
    if cell.casefold() in GAPS:
        return math.nan
    cell, unit = _split(cell)
    if not _NUMBERS[decimal].fullmatch(cell):
        return None
    mark, other = MARKS[decimal]
    value = float(re.sub(f"[{other} ']", "", cell).replace(mark, "."))
    return value / (100 if unit == "%" else 1) if math.isfinite(value) else None


def values_of(cells: Sequence[str], decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The values under one decimal mark, and which cells are numbers or gaps."""
    known = {x: _value(x, decimal) for x in set(cells)}
    values = [_value(x, "point") if isinstance(x, Typed) else known[x] for x in cells]
    return np.array(values, float), np.array([x is not None for x in values], bool)


def are_numbers(cells: Iterable[str]) -> bool:
    """Whether a column is meant to hold numbers, even if some of it cannot be read as such."""
    values = {x.translate(_LOOKALIKES) for x in cells if x.casefold() not in GAPS}
    return 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(x)) for x in values) >= len(values)


def _readings(cells: Sequence[str], decimal: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    return {mark: values_of(cells, mark) for mark in (MARKS if decimal == "auto" else [decimal])}


def _not_a_number(cell: str, name: str, remedy: str) -> str:
    return (
        f"{cell!r} in {name!r} is not a plain number, written as the others are. {remedy}".strip()
    )


def read_numbers(table: Table, name: str, decimal: str, remedy: str = "") -> np.ndarray:
    """Float64, with NaN for gaps. `decimal` is "point", "comma" or "auto". 5% is 0.05."""
    cells = table.column(name).tolist()
    readings = _readings(cells, decimal)
    is_number = max((x for _, x in readings.values()), key=np.sum)
    table.refuse(~is_number, lambda row: _not_a_number(cells[row], name, remedy))
    first, *others = (values for values, is_number in readings.values() if is_number.all())
    _check_units(table, name, first, remedy)
    if others and len(differing := np.flatnonzero(abs(first - others[0]) > 0)):
        return readings[_file_mark(table, name, differing[0])][0]
    return first


def with_numbers(table: Table, name: str, decimal: str) -> Table:
    """Less the rows that have no number in this column, if bad rows are to be skipped."""
    if not table.skips:
        return table
    cells = table.column(name).tolist()
    is_good = max((np.isfinite(x) for x, _ in _readings(cells, decimal).values()), key=np.sum)
    return table.without(~is_good, lambda row: _not_a_number(cells[row], name, ""))


def _check_units(table: Table, name: str, values: np.ndarray, remedy: str) -> None:
    """Two currencies do not compare, and 5 beside 5% may mean either. Zero needs no sign."""
    cells, rows = table.column(name), np.flatnonzero(abs(values) > 0)
    rows_by_cell = dict(zip(cells[rows[::-1]], rows[::-1], strict=True))  # Each one's first.
    firsts = {_split(x)[1]: n for x, n in sorted(rows_by_cell.items(), key=lambda x: -x[1])}
    found = sorted(row for unit, row in firsts.items() if unit or "%" in firsts)
    if found[1:]:
        problem = f"{cells[found[1]]!r} in {name!r} has another unit than {cells[found[0]]!r}."
        raise table.error(found[1], f"{problem} {remedy}".strip())


def read_all_numbers(table: Table, name: str, decimal: str, remedy: str = "") -> np.ndarray:
    """As `read_numbers`, with no gap."""
    values = read_numbers(table, name, decimal, remedy)
    table.refuse(np.isnan(values), lambda _: f"{name!r} has no value.")
    return values


def _file_mark(table: Table, name: str, row: int) -> str:
    """For a column in which each number is like 1.234 or 1,234."""
    if "decimal marks" not in table.findings:
        table.findings["decimal marks"] = _marks_shown(table.all_cells)
    cell, shown = table.column(name)[row], table.findings["decimal marks"]
    # Where commas part the cells, one that marks decimals would have shown in quotes.
    if not shown and "." in cell and table.separator in (",", " ", "::") and table.header[1:]:
        return "point"
    if len(shown) != 1:
        problem = f"{cell!r} in {name!r} may have a decimal mark or a thousands separator."
        raise table.error(row, f"{problem} Give --decimal=point or --decimal=comma.")
    return min(shown)


def _marks_shown(cells: np.ndarray) -> set[str]:
    """The decimal marks of the columns that can be read with only one."""
    shown = set[str]()
    for column in cells.T:
        texts = {x for x in column if not isinstance(x, Typed)}
        fitting = [mark for mark in MARKS if all(_value(x, mark) is not None for x in texts)]
        shown.update(fitting if len(fitting) == 1 else ())
    return shown

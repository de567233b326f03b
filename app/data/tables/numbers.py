"""Parsing a column's numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from hornwork.data.tables.table import Table, Typed

MISSING_VALUES = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"])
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


def _split_unit(cell: str) -> tuple[str, str]:
    """Return the number, and its percent or currency sign or ""."""
    match = _WITH_UNIT.fullmatch(cell.translate(_LOOKALIKES))
    if not match or (match["before"] and match["after"]):
        return cell, ""
    return match["sign"] + match["number"], match["before"] or match["after"] or ""


def _value(cell: str, decimal: str) -> float | None:
    """Parse a cell. Return NaN for a missing value, and None if the cell is not a number."""
    if cell.casefold() in MISSING_VALUES:
        return math.nan
    cell, unit = _split_unit(cell)
    if not _NUMBERS[decimal].fullmatch(cell):
        return None
    mark, other = MARKS[decimal]
    value = float(re.sub(f"[{other} ']", "", cell).replace(mark, "."))
    return value / (100 if unit == "%" else 1) if math.isfinite(value) else None


def values_of(cells: Sequence[str], decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the values under one decimal mark, and a mask of the numeric or missing cells."""
    parsed = {x: _value(x, decimal) for x in set(cells)}
    values = [_value(x, "point") if isinstance(x, Typed) else parsed[x] for x in cells]
    return np.array(values, float), np.array([x is not None for x in values], bool)


def are_numbers(cells: Iterable[str]) -> bool:
    """Return whether at least half of the distinct values look numeric, parsable or not."""
    values = {x.translate(_LOOKALIKES) for x in cells if x.casefold() not in MISSING_VALUES}
    return 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(x)) for x in values) >= len(values)


def _parse_by_mark(cells: Sequence[str], decimal: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    return {mark: values_of(cells, mark) for mark in (MARKS if decimal == "auto" else [decimal])}


def _not_a_number(cell: str, name: str, remedy: str) -> str:
    return f"{cell!r} in {name!r} is not a plain number in the column's format. {remedy}".strip()


def read_numbers(table: Table, name: str, decimal: str, remedy: str = "") -> np.ndarray:
    """Return float64, with NaN if missing. `decimal` is "point", "comma" or "auto". 5% is 0.05."""
    cells = table.column(name).tolist()
    readings = _parse_by_mark(cells, decimal)
    is_number = max((x for _, x in readings.values()), key=np.sum)
    table.refuse(~is_number, lambda row: _not_a_number(cells[row], name, remedy))
    first, *others = (values for values, is_number in readings.values() if is_number.all())
    _check_units(table, name, first, remedy)
    if others and len(differing := np.flatnonzero(abs(first - others[0]) > 0)):
        return readings[_file_mark(table, name, differing[0])][0]
    return first


def with_numbers(table: Table, name: str, decimal: str) -> Table:
    """Drop the rows that have no number in this column, if bad rows are to be skipped."""
    if not table.skips:
        return table
    cells = table.column(name).tolist()
    is_readable = max(
        (np.isfinite(x) for x, _ in _parse_by_mark(cells, decimal).values()), key=np.sum
    )
    return table.without(~is_readable, lambda row: _not_a_number(cells[row], name, ""))


def _check_units(table: Table, name: str, values: np.ndarray, remedy: str) -> None:
    """Reject mixed currencies, and a mix such as 5 and 5%, which is ambiguous. Zeros are exempt."""
    cells, rows = table.column(name), np.flatnonzero(abs(values) > 0)
    rows_by_cell = dict(zip(cells[rows[::-1]], rows[::-1], strict=True))  # The first row wins.
    rows_by_unit = {
        _split_unit(x)[1]: n for x, n in sorted(rows_by_cell.items(), key=lambda x: -x[1])
    }
    unit_rows = sorted(row for unit, row in rows_by_unit.items() if unit or "%" in rows_by_unit)
    if unit_rows[1:]:
        first, row = unit_rows[:2]
        problem = f"{cells[row]!r} in {name!r} has a different unit from {cells[first]!r}."
        raise table.error(row, f"{problem} {remedy}".strip())


def read_all_numbers(table: Table, name: str, decimal: str, remedy: str = "") -> np.ndarray:
    """Return the numbers as `read_numbers` does, but reject missing values."""
    values = read_numbers(table, name, decimal, remedy)
    table.refuse(np.isnan(values), lambda _: f"{name!r} has no value.")
    return values


def _file_mark(table: Table, name: str, row: int) -> str:
    """Infer the decimal mark from the whole file, for a column of numbers like 1.234 or 1,234."""
    if "decimal marks" not in table.findings:
        table.findings["decimal marks"] = _unambiguous_marks(table.all_cells)
    cell, marks = table.column(name)[row], table.findings["decimal marks"]
    # With these separators, assume a point: decimal commas would have appeared in some column.
    if not marks and "." in cell and table.separator in (",", " ", "::") and table.header[1:]:
        return "point"
    if len(marks) != 1:
        problem = f"{cell!r} in {name!r} may have a decimal mark or a thousands separator."
        raise table.error(row, f"{problem} Give --decimal=point or --decimal=comma.")
    return min(marks)


def _unambiguous_marks(cells: np.ndarray) -> set[str]:
    """Return the decimal marks of the columns that parse under only one mark."""
    marks = set[str]()
    for column in cells.T:
        texts = {x for x in column if not isinstance(x, Typed)}
        fitting = [mark for mark in MARKS if all(_value(x, mark) is not None for x in texts)]
        marks.update(fitting if len(fitting) == 1 else ())
    return marks

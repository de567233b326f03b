"""Parsing a column's numbers, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hornwork.data.tables import durations
from hornwork.data.tables.table import Table, Typed

MISSING_VALUES = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"])
_SAMPLE = 2000  # About this many distinct values decide a column's type.
_LOOKALIKES = str.maketrans("\u2212\u00a0\u202f\u2019\uff0e", "-  '.")
MARKS = {"point": (".", ","), "comma": (",", ".")}
_NUMBERS = {
    name: rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?$"
    for name, (mark, other) in MARKS.items()
}
_CURRENCY = r"(?:[A-Z]{1,2}\$|[$¢£¤¥₠-₿])"
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<before>{_CURRENCY}) ?)?(?P<number>.+?)(?: ?(?P<after>%|{_CURRENCY}))?"
)
# Also with a currency, a unit or a bound, as in "$5", "5 kg", "(5)" and "<5".
_LIKE_A_NUMBER = re.compile(r"([A-Z]{3} |[A-Z]?\W+)?\d[\d.,' ]*([eE][-+]?\d+)?\s?\S{0,6}")


class Numbers(NamedTuple):
    """A column's cells as numbers, with an entry for each row in every array."""

    values: dict[str, np.ndarray]  # By decimal mark. NaN is a missing value, and inf no number.
    units: np.ndarray  # A percent or currency sign, a kind of duration, or "".


def _split_unit(cell: str) -> tuple[str | None, str]:
    """Return the number in ASCII, or None for a missing value, and its unit."""
    if cell.casefold() in MISSING_VALUES:
        return None, ""
    if not cell.isascii():
        cell = re.sub(r"\d", lambda x: str(unicodedata.digit(x[0])), cell.translate(_LOOKALIKES))
    if (seconds := durations.seconds(cell)) is not None:
        # Beside 1:02:03, 59:30 may be minutes and seconds, so the two forms must not mix.
        return repr(float(seconds)), "h:mm" if re.fullmatch(r"\d+:\d\d", cell) else "duration"
    match = _WITH_UNIT.fullmatch(cell)
    if not match or (match["before"] and match["after"]):
        return cell, ""
    return match["sign"] + match["number"], match["before"] or match["after"] or ""


def _floats(texts: pa.Array, decimal: str) -> np.ndarray:
    mark, other = MARKS[decimal]
    texts = pc.if_else(pc.match_substring_regex(texts, _NUMBERS[decimal]), texts, "inf")
    for old, new in [*((x, "") for x in f"{other} '+"), (mark, ".")]:
        texts = pc.replace_substring(texts, old, new)
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)


def parse(cells: Sequence[str] | np.ndarray) -> Numbers:
    """Parse the distinct cells with Arrow. Only those with a unit or a word go through Python."""
    if all(type(x) is Typed or not x for x in cells):  # Arrow takes 0.5 ms even for one cell.
        values = np.array([float(x or "nan") for x in cells])
        return Numbers(dict.fromkeys(MARKS, values), np.full(len(cells), "", object))
    encoded = pa.array(cells, pa.large_string()).dictionary_encode()
    texts, indices = encoded.dictionary, encoded.indices.to_numpy()
    units = np.full(len(texts), "", object)
    is_unusual = pc.invert(pc.match_substring_regex(texts, r"^[-+.,]*\d[-+.,\deE]*$"))
    if split := list(map(_split_unit, texts.filter(is_unusual).to_pylist())):
        bare, units[is_unusual.to_numpy(zero_copy_only=False)] = zip(*split, strict=True)
        texts = pc.replace_with_mask(texts, is_unusual, pa.array(bare, texts.type))
    scales, is_duration = np.where(units == "%", 100, 1), (units == "duration") | (units == "h:mm")
    point, comma = ((_floats(texts, x) / scales)[indices] for x in MARKS)
    is_typed = np.zeros(len(cells), bool)
    if Typed in set(map(type, cells)):
        is_typed = np.array([type(x) is Typed for x in cells])
    comma = np.where(is_typed | is_duration[indices], point, comma)
    return Numbers({"point": point, "comma": comma}, units[indices])


def sample(cells: Sequence[str] | np.ndarray) -> list[str]:
    """Return the distinct values that are not missing, or enough of them to tell their type."""
    values = list(dict.fromkeys(cells[:: len(cells) // _SAMPLE | 1]))
    if len(values) < _SAMPLE // 4:
        values = list(dict.fromkeys(cells))
        values = values[:: len(values) // _SAMPLE | 1]
    return [x for x in values if x.casefold() not in MISSING_VALUES]


def are_numbers(cells: Sequence[str] | np.ndarray) -> bool:
    """Return whether at least half of the distinct values look numeric, parsable or not."""
    values = [x.translate(_LOOKALIKES) for x in sample(cells)]
    count = sum(
        bool(_LIKE_A_NUMBER.fullmatch(x)) or durations.seconds(x) is not None for x in values
    )
    return 2 * count >= len(values)


def are_durations(table: Table, name: str) -> bool:
    return not {"duration", "h:mm"}.isdisjoint(table.parsed(name, parse).units)


def _readings(table: Table, name: str, decimal: str) -> dict[str, np.ndarray]:
    by_mark = table.parsed(name, parse).values
    return {x: by_mark[x][table.positions] for x in (MARKS if decimal == "auto" else [decimal])}


def _not_a_number(cell: str, name: str, remedy: str) -> str:
    return f"{cell!r} in {name!r} is not a plain number in the column's format. {remedy}".strip()


def read_numbers(table: Table, name: str, decimal: str, remedy: str = "") -> np.ndarray:
    """Return float64, with NaN if missing. `decimal` is "point", "comma" or "auto". 5% is 0.05."""
    cells, readings = table.column(name), _readings(table, name, decimal)
    is_bad = min(map(np.isinf, readings.values()), key=np.sum)
    table.refuse(is_bad, lambda row: _not_a_number(cells[row], name, remedy))
    first, *others = (x for x in readings.values() if not np.isinf(x).any())
    _check_units(table, name, first, remedy)
    if others and len(differing := np.flatnonzero(abs(first - others[0]) > 0)):
        return readings[_file_mark(table, name, differing[0])]
    return first


def with_numbers(table: Table, name: str, decimal: str) -> Table:
    """Drop the rows that have no number in this column, if bad rows are to be skipped."""
    if not table.skips:
        return table
    cells = table.column(name)
    is_readable = max(map(np.isfinite, _readings(table, name, decimal).values()), key=np.sum)
    return table.without(~is_readable, lambda row: _not_a_number(cells[row], name, ""))


def _check_units(table: Table, name: str, values: np.ndarray, remedy: str) -> None:
    """Reject mixed currencies, and a mix such as 5 and 5%, which is ambiguous. Zeros are exempt."""
    cells, rows = table.column(name), np.flatnonzero(abs(values) > 0)
    units = table.parsed(name, parse).units[table.positions[rows]].tolist()
    first_rows = {unit: rows[units.index(unit)] for unit in set(units)}
    needs_unit = first_rows.keys() & {"%", "duration", "h:mm"}
    unit_rows = sorted(row for unit, row in first_rows.items() if unit or needs_unit)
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
        table.findings["decimal marks"] = _unambiguous_marks(table)
    cell, marks = table.column(name)[row], table.findings["decimal marks"]
    # With these separators, assume a point: decimal commas would have appeared in some column.
    if not marks and "." in cell and table.separator in (",", " ", "::") and table.header[1:]:
        return "point"
    if len(marks) != 1:
        problem = f"{cell!r} in {name!r} may have a decimal mark or a thousands separator."
        raise table.error(row, f"{problem} Give --decimal=point or --decimal=comma.")
    return min(marks)


def _unambiguous_marks(table: Table) -> set[str]:
    """Return the decimal marks of the columns that parse under only one mark."""
    marks = set[str]()
    for name, cells in zip(table.header, table.all_cells.T, strict=True):
        if not np.isinf([*parse(cells[:1]).values.values()]).all():  # This skips columns of text.
            column = table.parsed(name, parse) if table.has(name) else parse(cells)
            fitting = [x for x in MARKS if not np.isinf(column.values[x]).any()]
            marks.update(fitting if len(fitting) == 1 else ())
    return marks

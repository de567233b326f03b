"""Parsing of dates and times as Unix seconds. A time without a zone is read as UTC."""

import contextlib
import datetime
import math
import re
import warnings
from collections.abc import Iterable

import numpy as np
from dateutil import parser

from hornwork.data.tables.numbers import MISSING_VALUES
from hornwork.data.tables.table import Table

ORDERS = ("day_first", "month_first", "year_first")
_AMBIGUOUS = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LIKE_A_DATE = re.compile(
    rf"""(\d{{4}}([-/](0?[1-9]|1[0-2])([-/]\d\d?)?|\.\d\d?\.\d\d?)
        |(0?[1-9]|1[0-2])/\d{{4}}
        |([a-z]+,?\ )?(\d\d?(st|nd|rd|th|\.)?[\ -]?{_MONTH}[\ ,-]*\d\d(\d\d)?
            |{_MONTH}[\ -](\d\d?(st|nd|rd|th)?,?\ (\d\d:\d\d:\d\d\ )?)?\d{{4}})
        |\d{{8}}T\d+Z?|([01]?\d|2[0-3]):[0-5]\d(:\d\d(\.\d+)?)?(\ ?[ap]m)?
    )([T\ ,].*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_EPOCH = datetime.datetime(1970, 1, 1)


def _dashed(cell: str) -> str:
    return re.sub(r"^(\d{4})年(\d\d?)月(\d\d?)日 ?", r"\1-\2-\3 ", cell).strip()


def _is_date(cell: str) -> bool:
    return bool(_AMBIGUOUS.match(cell) or _LIKE_A_DATE.fullmatch(_dashed(cell)))


def are_dates(cells: Iterable[str]) -> bool:
    """Return whether most distinct values look like dates or times, parsable or not."""
    values = {x for x in cells if x.casefold() not in MISSING_VALUES}
    return 2 * sum(map(_is_date, values)) > len(values)


def order_of(table: Table, name: str, given: str, learned: str = "") -> str:
    """Return the order for dates like 01/02/2024: `given`, else inferred, else `learned`."""
    if given != "auto":
        return given
    cells = table.whole_column(name)
    ambiguous = {x: match for x in set(cells) if (match := _AMBIGUOUS.match(x))}
    firsts, seconds = ([int(x[n]) for x in ambiguous.values()] for n in (1, 3))
    if max(firsts, default=0) > 12:
        return "day_first"
    if max(seconds, default=0) > 12:
        return "month_first"
    if learned or firsts == seconds:
        return learned
    row = next((n for n, x in enumerate(table.column(name)) if x in ambiguous), 0)
    raise table.error(
        row,
        f"{min(ambiguous)!r} in {name!r} may start with its day or with its month. Give "
        "--date_order=day_first or --date_order=month_first.",
    )


def _seconds(cell: str, order: str) -> float | None:
    """Parse a cell. Return NaN for a missing value, and None if the cell is not a date."""
    if cell.casefold() in MISSING_VALUES:
        return math.nan
    try:
        moment = _parse(cell, order)
    except (ValueError, OverflowError, parser.UnknownTimezoneWarning):
        return None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _parse(cell: str, order: str) -> datetime.datetime:
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(cell)
    if not _is_date(cell):
        raise ValueError(cell)
    ambiguous = _AMBIGUOUS.match(cell)
    firsts = {f"{x}first": bool(ambiguous) and order == f"{x}_first" for x in ("day", "year")}
    with warnings.catch_warnings(action="error"):  # dateutil would drop a zone such as CST.
        moment = parser.parse(_dashed(cell), default=_EPOCH, **firsts)
    if ambiguous and moment.month != int(ambiguous[1 if order == "month_first" else 3]):
        raise ValueError(cell)  # dateutil swaps day and month where they do not fit.
    return moment


def read_dates(table: Table, name: str, order: str, remedy: str = "") -> np.ndarray:
    """Return float64 seconds, with NaN for missing values. `order` comes from `order_of`."""
    cells = table.column(name)
    parsed = {x: _seconds(x, order) for x in set(cells)}
    form = f"a {order.replace('_', '-')} date" if order else "a date such as 2024-12-31 23:59"
    table.refuse(
        [parsed[x] is None for x in cells],
        lambda row: f"Cannot parse {cells[row]!r} in column {name!r} as {form}. {remedy}".strip(),
    )
    return np.array([parsed[x] for x in cells], float)

"""Parsing of dates and times as Unix seconds. A time without a zone is read as UTC."""

import datetime
import functools
import math
import re
import warnings

import numpy as np
from dateutil import parser

from hornwork.data.tables import durations
from hornwork.data.tables.numbers import MISSING_VALUES, sample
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
_DAY_AND_TIME = re.compile(r"(\d+[./-]\w+[./-]\d+) (\d\d?):(\d\d)(?::(\d\d))?(?: ?([AP])M)?")
_EPOCH = datetime.datetime(1970, 1, 1)


def _dashed(cell: str) -> str:
    return re.sub(r"^(\d{4})年(\d\d?)月(\d\d?)日 ?", r"\1-\2-\3 ", cell).strip()


def _is_date(cell: str) -> bool:
    return bool(_AMBIGUOUS.match(cell) or _LIKE_A_DATE.fullmatch(_dashed(cell)))


def are_dates(cells: np.ndarray) -> bool:
    """Return whether most distinct values look like dates or times, parsable or not."""
    values = sample(cells)
    spans = [x for x in values if durations.seconds(x) is not None]
    if 2 * len(spans) > len(values) and not all(map(_is_date, spans)):
        return False  # Beside 26:00:00, 04:00:00 is a duration too.
    return 2 * sum(map(_is_date, values)) > len(values)


def _ambiguous(cells: np.ndarray) -> dict[str, tuple[int, int]]:
    """Return the first two fields of each date that does not start with its year."""
    return {x: (int(y[1]), int(y[3])) for x in set(cells) if (y := _AMBIGUOUS.match(x))}


def order_of(table: Table, name: str, given: str, learned: str = "") -> str:
    """Return the order for dates like 01/02/2024: `given`, else inferred, else `learned`."""
    if given != "auto":
        return given
    ambiguous = table.parsed(name, _ambiguous)
    firsts, seconds = ([x[n] for x in ambiguous.values()] for n in (0, 1))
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


def _seconds(cell: str, order: str) -> float:
    """Parse a cell. Return NaN for a missing value, and inf if the cell is not a date."""
    if cell.casefold() in MISSING_VALUES:
        return math.nan
    try:
        moment = _parse(cell, order)
    except (ValueError, OverflowError, parser.UnknownTimezoneWarning):
        # A column that held only times of day in training may hold 26:00:00 later.
        return (":" in cell and durations.seconds(cell)) or math.inf
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


def _parse(cell: str, order: str) -> datetime.datetime:
    try:
        return datetime.datetime.fromisoformat(cell)
    except ValueError:
        match = _DAY_AND_TIME.fullmatch(cell)
    if not match or (match[5] and int(match[2]) > 12):
        return _parse_freely(cell, order)
    # dateutil is slow, and days repeat where times do not.
    hour = int(match[2]) % 12 + 12 * (match[5] == "P") if match[5] else int(match[2])
    day = _parse_freely(match[1], order)
    return day.replace(hour=hour, minute=int(match[3]), second=int(match[4] or 0))


@functools.lru_cache(2**14)
def _parse_freely(cell: str, order: str) -> datetime.datetime:
    if not _is_date(cell):
        raise ValueError(cell)
    ambiguous = _AMBIGUOUS.match(cell)
    firsts = {f"{x}first": bool(ambiguous) and order == f"{x}_first" for x in ("day", "year")}
    with warnings.catch_warnings(action="error"):  # dateutil would drop a zone such as CST.
        moment = parser.parse(_dashed(cell), default=_EPOCH, **firsts)
    if ambiguous and moment.month != int(ambiguous[1 if order == "month_first" else 3]):
        raise ValueError(cell)  # dateutil swaps day and month where they do not fit.
    return moment


def _all_seconds(cells: np.ndarray, order: str) -> np.ndarray:
    parsed = {x: _seconds(x, order) for x in set(cells)}
    return np.array([parsed[x] for x in cells], float)


def read_dates(table: Table, name: str, order: str, remedy: str = "") -> np.ndarray:
    """Return float64 seconds, with NaN for missing values. `order` comes from `order_of`."""
    cells, times = table.column(name), table.parsed(name, _all_seconds, order)[table.positions]
    form = f"a {order.replace('_', '-')} date" if order else "a date such as 2024-12-31 23:59"
    table.refuse(
        np.isinf(times),
        lambda row: f"Cannot parse {cells[row]!r} in column {name!r} as {form}. {remedy}".strip(),
    )
    return times

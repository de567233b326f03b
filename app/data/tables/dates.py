"""A column's dates and times, as seconds since 1970. One with no zone is in UTC."""

import contextlib
import datetime
import math
import re
import warnings
from collections.abc import Iterable

import numpy as np
from dateutil import parser

from hornwork.data.tables.numbers import GAPS
from hornwork.data.tables.table import Table

ORDERS = ("day_first", "month_first", "year_first")
_IN_DOUBT = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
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
_START = datetime.datetime(1970, 1, 1)


def _spelled_out(cell: str) -> str:
    return re.sub(r"^(\d{4})年(\d\d?)月(\d\d?)日 ?", r"\1-\2-\3 ", cell).strip()


def _is_date(cell: str) -> bool:
    return bool(_IN_DOUBT.match(cell) or _LIKE_A_DATE.fullmatch(_spelled_out(cell)))


def are_dates(cells: Iterable[str]) -> bool:
    """Whether a column is meant to hold dates or times, even if some of it cannot be read."""
    values = {x for x in cells if x.casefold() not in GAPS}
    return 2 * sum(map(_is_date, values)) > len(values)


def order_of(table: Table, name: str, given: str, learned: str = "") -> str:
    """Which of 01/02/2024 comes first: as `given`, or as the file shows, or else as `learned`."""
    if given != "auto":
        return given
    cells = table.whole_column(name)
    doubtful = {x: match for x in set(cells) if (match := _IN_DOUBT.match(x))}
    firsts, seconds = ([int(x[n]) for x in doubtful.values()] for n in (1, 3))
    if max(firsts, default=0) > 12:
        return "day_first"
    if max(seconds, default=0) > 12:
        return "month_first"
    if learned or firsts == seconds:
        return learned
    row = next((n for n, x in enumerate(table.column(name)) if x in doubtful), 0)
    raise table.error(
        row,
        f"{min(doubtful)!r} in {name!r} may start with its day or with its month. Give "
        "--date_order=day_first or --date_order=month_first.",
    )


def _seconds(cell: str, order: str) -> float | None:
    """NaN for a gap, and None for what is no date."""
    if cell.casefold() in GAPS:
        return math.nan
    try:
        moment = _moment(cell, order)
    except (ValueError, OverflowError, parser.UnknownTimezoneWarning):
        return None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _moment(cell: str, order: str) -> datetime.datetime:
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(cell)
    if not _is_date(cell):
        raise ValueError(cell)
    doubtful = _IN_DOUBT.match(cell)
    firsts = {f"{x}first": bool(doubtful) and order == f"{x}_first" for x in ("day", "year")}
    with warnings.catch_warnings(action="error"):  # dateutil would drop a zone such as CST.
        moment = parser.parse(_spelled_out(cell), default=_START, **firsts)
    if doubtful and moment.month != int(doubtful[1 if order == "month_first" else 3]):
        raise ValueError(cell)  # dateutil swaps day and month where they do not fit.
    return moment


def read_dates(table: Table, name: str, order: str, remedy: str = "") -> np.ndarray:
    """Float64, with NaN for gaps. `order` is from `order_of`."""
    cells = table.column(name)
    known = {x: _seconds(x, order) for x in set(cells)}
    form = f"with the {order.replace('_', ' ')}" if order else "such as 2024-12-31 23:59"
    table.refuse(
        [known[x] is None for x in cells],
        lambda row: f"{cells[row]!r} in {name!r} is no date {form}. {remedy}".strip(),
    )
    return np.array([known[x] for x in cells], float)

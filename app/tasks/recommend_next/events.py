"""Reading event times, and ordering each user's items by time."""

import re

import numpy as np

from hornwork.data.tables import dates
from hornwork.data.tables.numbers import are_numbers, read_all_numbers
from hornwork.data.tables.table import Table

_DATE_LIKE = re.compile(r"\d+[-/].*|\d\d\.(19|20)?\d\d")  # Such as a month, 03.2024.


def read_times(table: Table, name: str, decimal: str, date_order: str) -> np.ndarray:
    """Return the column's numbers, or its dates as seconds."""
    cells = table.column(name)
    if (
        not dates.are_dates(cells)
        and are_numbers(cells)
        and not all(map(_DATE_LIKE.fullmatch, cells))
    ):
        return read_all_numbers(table, name, decimal, "Write a date as 2024-12-31.")
    times = dates.read_dates(table, name, dates.order_of(table, name, date_order))
    table.refuse(np.isnan(times), lambda _: f"{name!r} has no value.")
    return times


def histories(users: np.ndarray, items: np.ndarray, times: np.ndarray) -> dict[str, list[str]]:
    """Return each user's items in time order. Ties keep the file's order."""
    by_user: dict[str, list[str]] = {user: [] for user in sorted(set(users))}
    for row in np.argsort(times, kind="stable"):
        by_user[users[row]].append(items[row])
    return by_user

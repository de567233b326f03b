"""Each user's items in the order of time."""

import datetime
import re

import numpy as np

from hornwork.data.tables.numbers import are_numbers, read_all_numbers
from hornwork.data.tables.table import Table

_LIKE_A_DATE = re.compile(r"\d+[-/].*|\d\d\.(19|20)?\d\d")


def read_times(table: Table, name: str, decimal: str) -> np.ndarray:
    """Numbers, or ISO dates as seconds. A date with no zone is in UTC."""
    cells = table.filled_column(name)
    if are_numbers(cells) and not all(map(_LIKE_A_DATE.fullmatch, cells)):
        return read_all_numbers(table, name, decimal, "Write a date as 2024-12-31.")
    times = []
    for row, cell in enumerate(cells):
        try:
            moment = datetime.datetime.fromisoformat(cell)
        except ValueError:
            problem = f"{cell!r} in {name!r} is no number, and no date such as 2024-12-31 23:59."
            raise table.error(row, problem) from None
        times.append(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp())
    return np.array(times)


def histories(users: np.ndarray, items: np.ndarray, times: np.ndarray) -> dict[str, list[str]]:
    """Each user's items by time. Those of one time stay in the file's order."""
    found: dict[str, list[str]] = {user: [] for user in sorted(set(users))}
    for row in np.argsort(times, kind="stable"):
        found[users[row]].append(items[row])
    return found

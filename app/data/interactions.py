"""Who met which item and when, and who trusts whom."""

import datetime
import re
from pathlib import Path

import numpy as np

from hornwork.console import say
from hornwork.data import tables
from hornwork.data.numbers import are_numbers, read_all_numbers
from hornwork.data.table import Table
from hornwork.errors import UserError

FILE_NAMES = ("ratings", "events", "interactions")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+")


def read_ids(table: Table, name: str) -> np.ndarray:
    """Ids are text, and are compared exactly."""
    ids = table.filled_column(name)
    for row in (n for n, x in enumerate(ids) if _ROUNDED_ID.fullmatch(x)):
        raise table.error(row, f"A spreadsheet has rounded the id {ids[row]}. Save ids as text.")
    try:
        tables.check_spelling(table.path, set(ids))
    except UserError as error:  # Some systems' ids do differ in case alone.
        say(f"Warning: {error} As they are, they count as two.")
    return ids


def read_times(table: Table, name: str, decimal: str) -> np.ndarray:
    """Numbers, or ISO dates as seconds. A date with no zone is in UTC."""
    cells = table.filled_column(name)
    if are_numbers(cells) and not re.match(r"\d+[-/]", cells[0]):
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


def read_trust(path: Path, encoding: str, decimal: str) -> tuple[np.ndarray, ...]:
    """The trusters, the trustees and the weights, which are 1 if the file has none."""
    names = ("truster", "trustee", "weight")
    table = tables.read_whole(path, dict(zip(names, names, strict=True)), encoding, in_order=2)
    weights = np.ones(len(table))
    if len(table.header) > 2:
        weights = read_all_numbers(table, "weight", decimal, f"A header is {','.join(names)}.")
    for row in np.flatnonzero(weights < 0):
        raise table.error(row, "The weight is negative. Distrust is not supported.")
    return read_ids(table, "truster"), read_ids(table, "trustee"), weights

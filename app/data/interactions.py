"""Who met which item and when, and who trusts whom."""

import datetime
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from hornwork.console import say
from hornwork.data import tables
from hornwork.data.numbers import are_numbers, read_all_numbers
from hornwork.data.table import Table, plain
from hornwork.errors import UserError

FILE_NAMES = ("ratings", "events", "interactions")
_LIKE_A_DATE = re.compile(r"\d+[-/].*|\d\d\.(19|20)?\d\d")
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


def refuse_other_header(table: Table, is_strange: bool) -> None:
    """A table is read by position if it lacks the header, so another header would pass for data."""
    if is_strange and table.lines[0] == 1:
        problem = "Both ids are unknown, so this may be a header."
        raise table.error(0, f"{problem} Start the file with {','.join(table.header)}.")


def read_trust(
    path: Path, encoding: str, decimal: str, raters: Collection[str]
) -> tuple[np.ndarray, ...]:
    """The trusters, the trustees and the weights, which are 1 if the file has none."""
    names = ("truster", "trustee", "weight")
    table = tables.read_whole(path, dict(zip(names, names, strict=True)), encoding, in_order=2)
    trusters, trustees = read_ids(table, "truster"), read_ids(table, "trustee")
    if len(table) > 1:
        others = {*raters, *trusters[1:], *trustees[1:]}
        refuse_other_header(table, others.isdisjoint([trusters[0], trustees[0]]))
    weights = np.ones(len(table))
    if "weight" in map(plain, table.header):
        weights = read_all_numbers(table, "weight", decimal)
    elif len(table.header) > 2:
        say(f"{path} has no column named weight, so all its links count alike.")
    for row in np.flatnonzero(weights < 0):
        raise table.error(row, "The weight is negative. Distrust is not supported.")
    return trusters, trustees, weights

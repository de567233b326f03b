"""Detection of the rows of totals at the end of spreadsheets."""

import re

import numpy as np

from hornwork.core.console import logger
from hornwork.data.tables import numbers
from hornwork.data.tables.table import Table

_WORD = re.compile(
    r"((grand|sub)\W?)?(totals?|sum|average|avg|mean|overall|summe|gesamt|totale|合计|总计)\b",
    re.IGNORECASE,
)
_MAX_SUMMARIES = 4
_MIN_ROWS = 6  # With fewer, a row may be the sum of the others by chance.
_ROUNDING = 0.002


def without(table: Table) -> Table:
    """Drop the trailing rows that hold column sums or means, which are not examples."""
    end = len(table)
    while end > max(len(table) - _MAX_SUMMARIES, 2) and _has_total_word(table, end - 1):
        end -= 1
    body, is_kept = table.cells[:end], np.ones(len(table), bool)
    for row in range(end, len(table)):
        is_kept[row] = not any(map(_sums_up, body.T, table.cells[row]))
    if end == len(table) >= _MIN_ROWS:
        is_kept[-1] = not _has_mostly_sums(table.cells)
    for row in {*range(end, len(table)), *np.flatnonzero(~is_kept).tolist()}:
        verdict = "is kept, since it is not a sum or mean" if is_kept[row] else "is left out"
        logger.warning(f"{table.error(row, f'this looks like a row of totals, and {verdict}.')}")
    return table if is_kept.all() else table.subset(is_kept)


def _has_total_word(table: Table, row: int) -> bool:
    """Return whether the row has a word such as Total that no earlier row has in that column."""
    cells = enumerate(table.cells[row])
    return any(_WORD.match(x) and x not in table.cells[:row, column] for column, x in cells)


def _readings(cells: np.ndarray) -> list[np.ndarray]:
    """Return the values under each decimal mark for which all cells are numeric or missing."""
    return [x for x in numbers.parse(cells).values.values() if not np.isinf(x).any()]


def _sums_up(above: np.ndarray, cell: str, or_mean: bool = True) -> bool:
    for values in _readings(np.append(above, np.array([cell], object))):
        total, count = np.nansum(values[:-1]), max(np.isfinite(values[:-1]).sum(), 1)
        summaries = [total, total / count] if or_mean else [total]
        if total and np.isclose(values[-1], summaries, rtol=_ROUNDING, atol=0).any():
            return True
    return False


def _has_mostly_sums(cells: np.ndarray) -> bool:
    """Return whether the last row sums most numeric columns. A few rows prefilter, for speed."""
    samples = [_readings(column[[*range(_MIN_ROWS - 1), -1]]) for column in cells.T]
    filled = [n for n, x in enumerate(samples) if x and np.isfinite(x[0][-1])]
    largest = [n for n in filled if (x := samples[n][0])[-1] > np.nansum(x[:-1]) * (1 - _ROUNDING)]
    sums = sum(_sums_up(cells[:-1, n], cells[-1, n], or_mean=False) for n in largest)
    return 2 * sums > len(filled) > 0

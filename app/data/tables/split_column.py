"""The splits that a table declares in a column, and the rows that a test split leaves unlabeled."""

from collections.abc import Collection

import numpy as np

from hornwork.core.console import logger
from hornwork.data import splits
from hornwork.data.tables.table import Table, Unlabeled, plain
from hornwork.data.text import text_files

_COLUMNS = ("split", "subset", "set", "partition", "data split", "dataset split")
_SPLITS = {
    **splits.SPLIT_NAMES,
    **dict.fromkeys(["eval", "evaluation", "development"], "val"),
    "holdout": "test",
}
_NO_LABEL = {"", "-1", "-1.0"}  # Hugging Face hides a test split's labels with -1.


def _split_of(cell: str) -> str:
    return next(filter(None, map(_SPLITS.get, splits.words_of(cell))), "")


def find(table: Table, taken: Collection[str]) -> str:
    """Return the column whose values mostly name splits, or "". It is none of those `taken`."""
    for name in table.header:
        if plain(name) in _COLUMNS and plain(name) not in map(plain, taken):
            values = set(table.whole_column(name)) - {""}
            if 2 * sum(bool(_split_of(x)) for x in values) > len(values):
                return name
    return ""


def _splits(table: Table, name: str) -> np.ndarray:
    by_cell = {x: _split_of(x) for x in set(table.column(name))}
    return np.array([by_cell[x] for x in table.column(name)], object)


def without_unlabeled_tests(table: Table, name: str, label: str) -> Table:
    """Drop the test rows if they have no labels. `name` is the split column, or ""."""
    is_test = np.full(len(table), text_files.is_test(table.path))
    is_test = _splits(table, name) == "test" if name else is_test
    if is_test.any() and set(table.column(label)[is_test]) <= _NO_LABEL:
        if is_test.all():
            raise Unlabeled(f"{table.path} has no labels: {label!r} is always -1 or empty.")
        logger.info(f"Not using the {is_test.sum():,} test rows: {label!r} is -1 or empty in all.")
        table = table.subset(~is_test)
    if not name:
        return table
    cells, row_splits = table.column(name), _splits(table, name)
    return table.without(
        row_splits == "", lambda row: f"{cells[row]!r} in {name!r} is not train, val or test."
    )


def divide(table: Table, name: str) -> tuple[Table, Table] | None:
    """Return the training and validation rows, or None if the column names fewer than two splits.

    As with files, the test split validates if no other does.
    """
    if not name or len(present := set(row_splits := _splits(table, name))) < 2:
        return None
    scored = "val" if "val" in present else "test"
    counts = ", ".join(f"{(row_splits == x).sum():,} {x}" for x in sorted(present))
    logger.info(f"The column {name!r} gives the splits ({counts}). The {scored} rows validate.")
    return table.subset(row_splits == "train"), table.subset(row_splits == scored)

"""The splits that a table declares in a column, and the rows that a test split leaves unlabeled."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import numpy as np

from hornwork.core.console import listed, logger
from hornwork.data import splits
from hornwork.data.tables.table import Table, Unlabeled, plain
from hornwork.data.text import text_files

_SPLIT_WORDS = {"split", "subset", "set", "partition", "usage"}
_OTHER_WORDS = {"fold", "dataset", "phase", "stage", "mode"}
_TRUE, _FALSE = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}
_NO_LABEL = {"", "-1", "-1.0"}  # Hugging Face hides a test split's labels with -1.


def _named_splits(values: Collection[str]) -> dict[str, str]:
    """Return the split of each value that names one. An "eval" validates if nothing else does."""
    named = {x: "val" if plain(x) == "development" else splits.role_of(x) for x in values}
    if "val" not in named.values():
        named |= {x: "val" for x in values if plain(x) in ("eval", "evaluation")}
    return {x: split for x, split in named.items() if split}


def find(table: Table, taken: Collection[str]) -> str:
    """Return the column whose values mostly name splits, or "". It is none of those `taken`."""
    for name in table.header:
        if _SPLIT_WORDS & {*splits.words_of(name)} and plain(name) not in map(plain, taken):
            values = set(table.whole_column(name)) - {""}
            if 2 * len(_named_splits(values)) > len(values):
                return name
    return ""


def of_files(
    path: Path, names: Iterable[str], column: Callable[[str], Iterable[str]]
) -> tuple[str, list[str]] | None:
    """Return the split column of a label table or shard, and each row's split or "" if empty.

    Such a table has no features, so more names count than in `find`, as does a Boolean is_valid.
    """
    for name in sorted(names, key=lambda x: x.lower() != "split"):
        words = splits.words_of(name)
        if (_SPLIT_WORDS | _OTHER_WORDS | set(splits.SPLIT_NAMES)).isdisjoint(words):
            continue
        cells = [x.strip().lower() for x in column(name)]
        if not (meanings := _meanings(name, set(cells) - {""})):
            if words[-1] in _SPLIT_WORDS:
                logger.info(f"Not using the column {name!r} of {path}: no cell is train or val.")
            continue
        logger.info(f"Reading the splits from the column {name!r} of {path}.")
        if others := sorted(set(cells) - {"", *meanings}):
            logger.warning(
                f"Leaving out the rows of {path} whose {name!r} is {listed(others, 5)}. Rename "
                "those splits to train, val or test."
            )
        return name, [meanings.get(x, "unused") if x else "" for x in cells]
    return None


def _meanings(name: str, values: set[str]) -> dict[str, str]:
    words, named = splits.words_of(name), _named_splits(values)
    if (split := splits.split_of(f"{name}/")) and values <= _TRUE | _FALSE:
        if words[0] != "is" and (words[1:] or words == ["valid"]):  # Such as test_result.
            return {}
        return {x: split if x in _TRUE else "test" if split == "train" else "train" for x in values}
    is_mostly_splits = 2 * len(named) > len(values) and not _OTHER_WORDS.isdisjoint(words)
    return named if is_mostly_splits or not _SPLIT_WORDS.isdisjoint(words) else {}


def _splits(table: Table, name: str) -> np.ndarray:
    named = _named_splits(set(table.whole_column(name)))
    return np.array([named.get(x, "") for x in table.column(name)], object)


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

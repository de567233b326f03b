"""Reading tables, and choosing their feature columns."""

import dataclasses
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from hornwork.core.console import listed, logger
from hornwork.core.errors import UserError
from hornwork.data import duplicates, splits
from hornwork.data.split_readers import RowReader, digest
from hornwork.data.tables import dates, split_column, table_files
from hornwork.data.tables.columns import matching
from hornwork.data.tables.numbers import read_numbers
from hornwork.data.tables.table import Nested, Table, plain
from hornwork.tasks.base import Record
from hornwork.tasks.options.rows import SplitColumns, TableTask, UsersAndItems

_ID = re.compile(r"id$|(^|\W)(index|key|no|number|row|unnamed)(\W|$)")
_FEW_LEVELS, _MANY_COPIES = 20, 10


class Moments(TypedDict):
    """The mean and standard deviation of the training targets."""

    mean: float
    std: float


def table_reader(
    task: TableTask, read: Callable[[Path], Table], or_named: Sequence[str] = ()
) -> RowReader:
    def every_nth(table: Table, seed: int) -> list[int]:
        if not 1 < (step := task.validation_every) <= len(table):
            raise UserError(f"--validation_every must be from 2 to {len(table)}, not {step}.")
        return list(range(step - 1, len(table), step))

    return RowReader(
        task,
        lambda data: table_files.find_splits(data, or_named=or_named),
        read,
        every_nth if task.validation_every else None,
        split_table,
        _digest_cells,
        content=lambda table: row_keys(table, table.header),
        is_by_position=bool(task.validation_every),
    )


def _digest_cells(table: Table) -> str:
    rows = table.cells.tolist()
    if not table.separator:  # A nested cell is never a feature.
        rows = [["…" if type(x) is Nested else x for x in row] for row in rows]
    return digest(rows)


def split_table(table: Table, held_out: list[int]) -> tuple[Table, Table]:
    return table.subset(np.delete(np.arange(len(table)), held_out)), table.subset(held_out)


def row_keys(table: Table, names: Sequence[str]) -> list[Hashable]:
    """Return keys that are equal for copies of a row in these columns, whatever their ids.

    Where a few categories make all the rows, as in a survey, equal rows are separate observations.
    Holding out all rows of some combinations would keep those from being learned.
    """
    names = sorted(filter(None, names), key=plain)
    count = len(table.all_cells)
    ids = [x for x in names if _ID.search(plain(x)) and len(set(table.whole_column(x))) == count]
    names = [x for x in names if x not in ids] or names
    rows = map("\0".join, zip(*(table.column(x).tolist() for x in names), strict=True))
    keys: list[Hashable] = [*duplicates.text_key(*rows)]
    is_categorical = all(len(set(table.whole_column(x))) <= _FEW_LEVELS for x in names)
    if is_categorical and _MANY_COPIES * len(set(keys)) <= len(keys):
        return _places(table)
    return keys


def _places(table: Table) -> list[Hashable]:
    return list(zip(table.paths, table.lines.tolist(), strict=True))


def with_split_columns(
    reader: RowReader, options: SplitColumns, split_name: Callable[[Table], str]
) -> RowReader:
    """Return a reader that follows a table's split column, --group_column and --time_column."""

    def groups(table: Table) -> list[Hashable]:
        if plain(options.group_column) not in map(plain, table.header):  # New data may lack it.
            return _places(table)
        return list(map(duplicates.text_key, table.filled_column(options.group_column)))

    def latest(table: Table, seed: int) -> list[int]:
        times, ids = _times(table, options), grouped.groups_of(table)
        np.minimum.at(times, ids, times.copy())  # A group has the time of its earliest row.
        return np.flatnonzero(splits.hold_out_latest(times[ids], fraction)).tolist()

    grouped = dataclasses.replace(
        reader,
        group=groups if options.group_column else None,
        declared=lambda table: split_column.divide(table, split_name(table)),
    )
    fraction = reader.options.validation_split
    if not options.time_column:
        return grouped
    return dataclasses.replace(grouped, hold_out=latest, is_by_position=True)


def check_split_columns(table: Table, options: SplitColumns) -> None:
    for name in filter(None, [options.group_column, options.time_column]):
        table.column(name)


def _times(table: Table, options: SplitColumns) -> np.ndarray:
    if dates.are_dates(table.column(name := options.time_column)):
        times = dates.read_dates(table, name, dates.order_of(table, name, options.date_order))
    else:
        times = read_numbers(table, name, options.decimal, "--time_column takes dates or numbers.")
    table.refuse(np.isnan(times), lambda _: f"{name!r} has no value.")
    return times


def stratified_rows(labels: Sequence[str], fraction: float, seed: int, problem: str) -> list[int]:
    """Return the validation rows: `fraction` of each class. Raise `problem` if there are none."""
    ids = np.unique(labels, return_inverse=True)[1]
    if not (held_out := splits.hold_out(ids, fraction, 1, seed)).any():
        raise UserError(problem)
    return np.flatnonzero(held_out).tolist()


def by_row(table: Table, results: Mapping[str, np.ndarray]) -> Iterator[Record]:
    """Yield the rows of `evaluate --output`. `results` has an array for each of its columns."""
    for row, line in enumerate(table.lines):
        values = {name: x[row] for name, x in results.items()}
        yield Record(
            {"input": str(table.paths[row]), "line": line, **values}, table.named_cells(row)
        )


def choose_features(task: TableTask, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the feature columns among `names`, and those declared to be categories."""
    ignored = set(matching(names, task.ignore_columns, "--ignore_columns"))
    if ignored:
        logger.info(
            f"In --ignore_columns, so not used: {listed([x for x in names if x in ignored])}."
        )
    categories = matching(names, task.category_columns, "--category_columns")
    return [x for x in names if x not in ignored], categories


def id_columns(flags: UsersAndItems) -> dict[str, str]:
    return {"--user_column": flags.user_column, "--item_column": flags.item_column}


def other_columns(table: Table, *taken: str) -> list[str]:
    if "" in table.header:
        logger.info(
            f"Not using column {table.header.index('') + 1} of {table.path}: it has no name."
        )
    return [x for x in table.header if x and plain(x) not in map(plain, taken)]

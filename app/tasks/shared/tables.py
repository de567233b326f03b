"""Reading tables, and choosing their feature columns."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data.split_readers import RowReader, digest
from hornwork.data.tables import table_files
from hornwork.data.tables.columns import matching
from hornwork.data.tables.table import Table, plain
from hornwork.tasks.options.rows import TableTask, UsersAndItems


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

    def split(table: Table, held_out: list[int]) -> tuple[Table, Table]:
        return table.subset(np.delete(np.arange(len(table)), held_out)), table.subset(held_out)

    return RowReader(
        task,
        lambda data: table_files.find_splits(data, or_named=or_named),
        read,
        every_nth if task.validation_every else None,
        split,
        lambda table: digest(table.cells.tolist()),
    )


def choose_features(task: TableTask, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the feature columns among `names`, and those declared to be categories."""
    ignored = set(matching(names, task.ignore_columns, "--ignore_columns"))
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

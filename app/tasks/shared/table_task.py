"""What the tasks share that read numbers, categories and ids from tables."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data.tables import dates, table_files
from hornwork.data.tables.columns import matching
from hornwork.data.tables.table import Table, plain
from hornwork.flags.fields import LATER, Flags, flag, with_default
from hornwork.tasks.shared.encoding import BadRows
from hornwork.tasks.shared.file_task import FileTask, Reader, digest


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decimal(BadRows):
    decimal: str = flag(
        "auto",
        "The decimal mark. auto takes what the file shows, and asks if it shows none.",
        choices=("auto", "point", "comma"),
        also_for=LATER,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DateOrder(Flags):
    date_order: str = flag(
        "auto",
        "What 01/02/03 starts with. auto takes what the file shows, and asks if it shows nothing.",
        choices=("auto", *dates.ORDERS),
        also_for=LATER,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class UsersAndItems(Decimal):
    user_column: str = flag(
        "user", "The column of the user, or its number if there is no header.", also_for=LATER
    )
    item_column: str = flag("item", "The column of the item.", also_for=LATER)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableTask(Decimal, FileTask):
    ignore_columns: tuple[str, ...] = flag((), "The columns to leave out. * stands for any text.")
    category_columns: tuple[str, ...] = flag((), "The columns whose numbers are categories.")
    validation_split: float = with_default(FileTask, "validation_split", 0.2)
    validation_every: int = flag(
        0, "Above 1, hold out one row in this many, whatever the seed.", at_least=0
    )


class Moments(TypedDict):
    """Of the training targets."""

    mean: float
    spread: float  # Their standard deviation.


def table_reader(
    task: TableTask, read: Callable[[Path], Table], or_named: Sequence[str] = ()
) -> Reader:
    def every_nth(table: Table, seed: int) -> list[int]:
        if not 1 < (step := task.validation_every) <= len(table):
            raise UserError(f"--validation_every must be from 2 to {len(table)}, not {step}.")
        return list(range(step - 1, len(table), step))

    def split(table: Table, held_out: list[int]) -> tuple[Table, Table]:
        return table.subset(np.delete(np.arange(len(table)), held_out)), table.subset(held_out)

    return Reader(
        task,
        lambda data: table_files.find_splits(data, or_named=or_named),
        read,
        every_nth if task.validation_every else None,
        split,
        lambda table: digest(table.cells.tolist()),
    )


def choose_features(task: TableTask, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The features among `names`, and which of them must be categories."""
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

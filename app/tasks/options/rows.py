"""The flags of tasks whose examples are the rows of a table or the lines of a file."""

import dataclasses

from hornwork.data.tables import dates
from hornwork.flags.fields import LATER, RESUME, FlagError, Flags, flag, with_default
from hornwork.networks.table_network import TableNetwork
from hornwork.tasks.base import Task
from hornwork.tasks.options.text_files import BadRows, Encoding


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileTask(Encoding, Task):
    validation_data: str = flag(
        "", "The validation file, if it is not in --data.", also_for=RESUME, is_path=True
    )
    validation_split: float = flag(
        0.1, "The fraction to hold out, if the data has no validation split.", above=0, below=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decimal(BadRows):
    decimal: str = flag(
        "auto",
        "The decimal separator. auto infers it from the file, and stops if it is ambiguous.",
        choices=("auto", "point", "comma"),
        also_for=LATER,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DateOrder(Flags):
    date_order: str = flag(
        "auto",
        "Which field comes first in a date such as 01/02/03. auto infers it from the file, and "
        "stops if it is ambiguous.",
        choices=("auto", *dates.ORDERS),
        also_for=LATER,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitColumns(DateOrder, Decimal):
    group_column: str = flag(
        "",
        "A column, such as the patient, whose rows with the same value stay on one side of the "
        "split. It is not a feature.",
    )
    time_column: str = flag(
        "", "A column of dates or numbers. The latest rows are held out for validation."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class UsersAndItems(Decimal):
    user_column: str = flag(
        "user", "The column of the user, or its number if there is no header.", also_for=LATER
    )
    item_column: str = flag("item", "The column of the item.", also_for=LATER)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableTask(Decimal, FileTask):
    ignore_columns: tuple[str, ...] = flag((), "The columns to leave out. * is a wildcard.")
    category_columns: tuple[str, ...] = flag((), "The numeric columns to treat as categories.")
    validation_split: float = with_default(FileTask, "validation_split", 0.2)
    validation_every: int = flag(
        0, "Hold out every Nth row, whatever the seed. 0 splits at random.", at_least=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TargetTask(TableNetwork, SplitColumns, TableTask):
    """A task that predicts one column of a table from the others."""

    target_column: str = flag("target", "The column to predict.", also_for=LATER)
    batch_size: int = with_default(Task, "batch_size", 128)
    learning_rate: float = with_default(Task, "learning_rate", 0.006)
    weight_decay: float = with_default(Task, "weight_decay", 0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_column and self.validation_every:
            raise FlagError("Give --time_column or --validation_every, not both.")

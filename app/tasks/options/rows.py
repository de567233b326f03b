"""The flags of tasks whose examples are the rows of a table or the lines of a file."""

import dataclasses

from hornwork.data.tables import dates
from hornwork.flags.fields import LATER, RESUME, Flags, flag, with_default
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

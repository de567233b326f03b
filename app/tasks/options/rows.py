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
        0.1, "The share to hold out, if the data has no validation part.", above=0, below=1
    )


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

"""The flags of the tasks that read numbers and categories from tables."""

import dataclasses
from collections.abc import Sequence

from hornwork.console import say
from hornwork.data.columns import matching
from hornwork.data.table import Table, plain
from hornwork.flags.fields import Flags, flag
from hornwork.tasks.base import LATER


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decimal(Flags):
    decimal: str = flag(
        "auto",
        "The mark in numbers. auto takes what the file shows, and asks if it shows none.",
        choices=("auto", "point", "comma"),
        also_for=LATER,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Features(Decimal):
    ignore_columns: tuple[str, ...] = flag((), "Columns to leave out. * stands for any text.")
    category_columns: tuple[str, ...] = flag((), "Those that are categories, even if numbers.")

    def choose_features(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The features among `names`, and which of them must be categories."""
        ignored = set(matching(names, self.ignore_columns, "--ignore_columns"))
        categories = matching(names, self.category_columns, "--category_columns")
        return [x for x in names if x not in ignored], categories


@dataclasses.dataclass(frozen=True, kw_only=True)
class UsersAndItems(Decimal):
    user_column: str = flag(
        "user", "The column of the user; or its number, if there is no header.", also_for=LATER
    )
    item_column: str = flag("item", "The column of the item.", also_for=LATER)

    @property
    def id_columns(self) -> dict[str, str]:
        return {"--user_column": self.user_column, "--item_column": self.item_column}


def other_columns(table: Table, *taken: str) -> list[str]:
    if "" in table.header:
        say(f"Not using column {table.header.index('') + 1} of {table.path}: it has no name.")
    return [x for x in table.header if x and plain(x) not in map(plain, taken)]

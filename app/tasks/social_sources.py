"""What is known of users and items besides the ratings: who trusts whom, and their features."""

import dataclasses
from pathlib import Path
from typing import Self

import numpy as np

from hornwork.console import say
from hornwork.data import interactions, tables, text_files
from hornwork.data.columns import Columns
from hornwork.data.interactions import read_ids
from hornwork.errors import UserError
from hornwork.flags.fields import flag
from hornwork.tasks.base import absolute
from hornwork.tasks.file_task import TableTask
from hornwork.tasks.table_flags import Features, UsersAndItems, other_columns

_FILES = ("trust", "user_features", "item_features")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SocialSources(UsersAndItems, Features, TableTask):
    trust: str = flag(
        "", "Who trusts whom. By default, the file in --data named so.", also_for=("resume",)
    )
    graph: bool = flag(True, "Use the trust graph.")
    user_features: str = flag("", "A table with a row for a user.", also_for=("resume",))
    item_features: str = flag("", "A table with a row for an item.", also_for=("resume",))

    def resolved(self) -> Self:
        named = {x: absolute(getattr(self, x)) for x in _FILES if getattr(self, x)}
        return dataclasses.replace(super().resolved(), **named)  # type: ignore[arg-type]

    def read_links(self, raters: set[str]) -> tuple[np.ndarray, ...]:
        if not self.graph:
            return np.empty(0, object), np.empty(0, object), np.empty(0)
        path = self.trust or text_files.file_named(Path(self.data), self.endings, ("trust",))
        if not path:
            raise UserError("Name the file of who trusts whom with --trust, or give --nograph.")
        trusters, trustees, weights = interactions.read_trust(
            Path(path), self.encoding, self.decimal, raters
        )
        if not (linked := raters & {*trusters, *trustees}):
            raise UserError(f"No user of {path} has any rating. Their ids must be spelled alike.")
        say(f"Read {len(weights):,} links, which {len(linked):,} of {len(raters):,} raters have.")
        return trusters, trustees, weights

    def read_features(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For "user" and "item", if they have features: their names and their vectors."""
        keys, found, sides = {"user": self.user_column, "item": self.item_column}, {}, {}
        for kind in (x for x in keys if getattr(self, f"{x}_features")):
            named = {"": kind} if keys[kind].isdecimal() else {f"--{kind}_column": keys[kind]}
            (keys[kind],) = named.values()
            path = Path(getattr(self, f"{kind}_features"))
            table = tables.read_whole(path, named, self.encoding)
            found[kind] = table, other_columns(table, keys[kind])
        used, categories = self.choose_features([x for _, names in found.values() for x in names])
        for kind, (table, names) in found.items():
            ids = read_ids(table, keys[kind])
            for row in np.delete(np.arange(len(ids)), np.unique(ids, return_index=True)[1]):
                raise table.error(row, f"{ids[row]!r} has an earlier row too.")
            columns = Columns.learn(
                table, [x for x in names if x in used], categories, self.decimal
            )
            if not columns.sources:
                raise UserError(f"{table.path} has no column to learn from.")
            sides[kind] = ids, columns.encode(**columns.read(table, self.decimal)).numpy()
        return sides

"""A table's cells, as text."""

import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from hornwork.core.console import listed, logger
from hornwork.core.errors import UserError
from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.tables.class_cells import class_of
from hornwork.flags.parsing import suggestion

# Each row's line number and cells.
Rows: TypeAlias = list[tuple[int, list[str]]]


class Typed(str):
    """A cell stored as a number in its file, so that its decimal mark is unambiguous."""

    __slots__ = ()


class Nested(str):
    """The JSON text of a cell stored as a list or an object in its file. Bytes are "…"."""

    __slots__ = ()


class Unlabeled(UserError):
    """A table lacks a required column, or has no labels in it. Test splits often come so."""


def plain(name: str) -> str:
    """Normalize a column name, ignoring case, spacing and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    separator: str  # Empty for a file whose cells have types.
    header: list[str]
    lines: np.ndarray
    paths: np.ndarray  # Each row's file, since a split may come in several.
    positions: np.ndarray  # Each row's index in `all_cells`.
    cells: np.ndarray
    all_cells: np.ndarray  # The whole file's cells, even if this table is a subset.
    skips: bool | None = None  # As in `handle_bad_rows`.
    # The names that the file declares for the ids in a column, by the column's `plain` name.
    class_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # Cached results about `all_cells`, shared by a table's subsets.
    findings: dict[Any, Any] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: Path, separator: str, header: list[str], rows: Rows) -> Self:
        width, lines = len(header), np.array([line for line, _ in rows], int)
        padded = (x if len(x) == width else (x + [""] * width)[:width] for _, x in rows)
        cells = np.fromiter(itertools.chain.from_iterable(padded), object, len(rows) * width)
        cells, paths = cells.reshape(len(rows), width), np.full(len(rows), path, object)
        return cls(path, separator, header, lines, paths, np.arange(len(rows)), cells, cells)

    def followed_by(self, others: Sequence[Self]) -> Self:
        """Append the rows of other files, which have the same columns in any order."""
        blocks, names = [self.cells], list(map(plain, self.header))
        for other in others:
            if sorted(theirs := list(map(plain, other.header))) != sorted(names):
                raise UserError(
                    f"{other.path} has the columns {listed(other.header)}, but {self.path} has "
                    f"{listed(self.header)}. The files of one split must have the same columns."
                )
            order = np.argsort(theirs, kind="stable")[np.argsort(np.argsort(names, kind="stable"))]
            blocks.append(other.cells[:, order])
        return dataclasses.replace(
            self,
            lines=np.concatenate([x.lines for x in (self, *others)]),
            paths=np.concatenate([x.paths for x in (self, *others)]),
            cells=(cells := np.concatenate(blocks)),
            all_cells=cells,
            positions=np.arange(len(cells)),
            findings={},
        )

    def __len__(self) -> int:
        return len(self.cells)

    def subset(self, rows: Sequence[int] | np.ndarray) -> Self:
        by_row = ("lines", "paths", "positions", "cells")
        return dataclasses.replace(self, **{x: getattr(self, x)[rows] for x in by_row})

    @functools.cached_property
    def _indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            indices.setdefault(plain(name), []).append(index)
        return indices

    def has(self, name: str) -> bool:
        """Return whether exactly one column has this name."""
        return len(self._indices.get(plain(name), ())) == 1

    def column(self, name: str) -> np.ndarray:
        if not (indices := self._indices.get(plain(name))):
            raise UserError(f"{self.path} has no column {name!r}.{suggestion(name, self.header)}")
        if len(indices) > 1:
            raise UserError(f"{self.path}: two columns are named {name!r}.")
        return self.cells[:, indices[0]]

    def class_column(self, name: str) -> np.ndarray:
        """Return each row's class name, or "" if the row has no label or is a skipped bad row."""
        cells, classes, causes = self.column(name), {}, {}
        for cell in set(cells):
            try:
                declared = self.class_names.get(plain(name), ())
                classes[cell] = class_of(cell, isinstance(cell, Nested), declared)
            except ValueError as error:
                classes[cell], causes[cell] = "", f"{cell[:80]!r} in {name!r} {error}."
        if causes:
            self.without([x in causes for x in cells], lambda row: causes[cells[row]])
        return np.array([classes[x] for x in cells], object)

    def labeled(self, name: str) -> Self:
        """Return the rows that have a class. Only a column with declared names may lack some."""
        table = self if plain(name) in self.class_names else self.filled(name)
        if (is_labeled := table.class_column(name) != "").all():
            return table
        if not is_labeled.any():
            raise Unlabeled(f"{self.path} has no class in {name!r}.")
        logger.info(f"Not using {(~is_labeled).sum():,} row(s) of {self.path} that have no class.")
        return table.subset(is_labeled)

    def is_nested(self, name: str) -> list[bool]:
        return [] if self.separator else [isinstance(x, Nested) for x in self.column(name)]

    def refuse_nested(self, name: str) -> None:
        self.refuse(self.is_nested(name), lambda _: f"{name!r} must be a text or a number.")

    def whole_column(self, name: str) -> np.ndarray:
        """Return the column for all rows of the file, even if this table is a subset."""
        self.column(name)
        return self.all_cells[:, self._indices[plain(name)][0]]

    def parsed(self, name: str, parse: Callable[..., Any], *options: str) -> Any:
        """Return `parse(whole column, *options)`, which is computed once for all subsets."""
        if (key := (plain(name), parse, *options)) not in self.findings:
            self.findings[key] = parse(self.whole_column(name), *options)
        return self.findings[key]

    def filled_column(self, name: str) -> np.ndarray:
        cells = self.column(name)
        self.refuse_nested(name)
        self.refuse(cells == "", lambda _: f"{name!r} is empty.")
        return cells

    def rows(self, names: Sequence[str]) -> Rows:
        cells = np.stack(list(map(self.column, names)), axis=1)
        return list(zip(self.lines.tolist(), cells.tolist(), strict=True))

    def named_cells(self, row: int | np.integer) -> list[tuple[str, str]]:
        return list(zip(self.header, self.cells[row], strict=True))

    def refuse(self, is_bad: Sequence[bool] | np.ndarray, problem: Callable[[int], str]) -> None:
        """Raise an error with the `problem` of the first bad row, if there is one."""
        if np.any(is_bad):
            row = int(np.argmax(is_bad))
            raise self.error(row, problem(row))

    def without(self, is_bad: Sequence[bool] | np.ndarray, problem: Callable[[int], str]) -> Self:
        """Drop the bad rows if they are to be skipped, and otherwise raise as `refuse` does."""
        rows = np.flatnonzero(is_bad).tolist()
        handle_bad_rows([str(self.error(row, problem(row))) for row in rows], self.skips)
        return self.subset(~np.asarray(is_bad, bool)) if rows else self

    def filled(self, *names: str) -> Self:
        """Apply `without` to the rows in which any of these columns is empty."""
        is_empty = np.stack([self.column(name) == "" for name in names], axis=1)
        counts = is_empty.sum(axis=1)
        return self.without(counts > 0, lambda row: f"{names[is_empty[row].argmax()]!r} is empty.")

    def error(self, row: int | np.integer, problem: str) -> UserError:
        return UserError(f"{self.paths[row]}, line {self.lines[row]}: {problem}")

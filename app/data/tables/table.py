"""A table's cells, as text."""

import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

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


def plain(name: str) -> str:
    """Normalize a column name, ignoring case, spacing and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    separator: str  # Empty for a file whose cells have types.
    header: list[str]
    lines: np.ndarray
    cells: np.ndarray
    all_cells: np.ndarray  # The whole file's cells, even if this table is a subset.
    skips: bool | None = None  # As in `handle_bad_rows`.
    # The names that the file declares for the ids in a column, by the column's `plain` name.
    class_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # Cached results about `all_cells`, shared by a table's subsets.
    findings: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: Path, separator: str, header: list[str], rows: Rows) -> Self:
        cells = np.full((len(rows), len(header)), "", object)
        for index, (_, row) in enumerate(rows):
            cells[index, : len(row)] = row
        return cls(path, separator, header, np.array([line for line, _ in rows]), cells, cells)

    def __len__(self) -> int:
        return len(self.cells)

    def subset(self, rows: Sequence[int] | np.ndarray) -> Self:
        return dataclasses.replace(self, lines=self.lines[rows], cells=self.cells[rows])

    @functools.cached_property
    def _indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            indices.setdefault(plain(name), []).append(index)
        return indices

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

    def refuse_nested(self, name: str) -> None:
        is_nested = [isinstance(x, Nested) for x in self.column(name)]
        self.refuse(is_nested, lambda _: f"{name!r} must be a text or a number.")

    def whole_column(self, name: str) -> np.ndarray:
        """Return the column for all rows of the file, even if this table is a subset."""
        self.column(name)
        return self.all_cells[:, self._indices[plain(name)][0]]

    def filled_column(self, name: str) -> np.ndarray:
        cells = self.column(name)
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
        return UserError(f"{self.path}, line {self.lines[row]}: {problem}")

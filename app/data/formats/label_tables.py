"""Reading tables that give each file's class, and perhaps its split."""

import functools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data import splits
from hornwork.data.formats import file_lists
from hornwork.data.formats.file_index import FileIndex
from hornwork.data.tables import split_column
from hornwork.data.tables.class_cells import class_of
from hornwork.data.tables.source import TableFile
from hornwork.data.tables.table import Nested, Table, plain

_FILE_COLUMNS = (
    *("filename", "file name", "fname", "file", "path"),
    *("image", "image id", "data", "id"),
)
_LABEL_COLUMNS = ("label", "labels", "class", "class name", "category", "identity", "target")
_LABEL_STUDIO_COLUMNS = ("choice", "annotations")


class Options(NamedTuple):
    """The label table's flags. `table` applies to `run_data`, and to data with no table in it."""

    run_data: str
    table: str
    file_column: str
    label_column: str
    group_column: str
    encoding: str
    skip_bad_files: bool


class Row(NamedTuple):
    file: str
    label: str
    split: str  # Empty if the table declares none.
    group: str


class Reader:
    """Reads those of `paths` that name `files`. Lists count only if there is no other table."""

    def __init__(self, root: Path, files: list[str], paths: list[Path], options: Options) -> None:
        self._root, self._index, self._options = root, FileIndex(files), options
        self.tables = [x for path in paths if (x := _read(path, self._index, options))]
        self.has_lists = not self.tables
        if self.has_lists:
            lists = file_lists.lists_among(paths)
            self.tables = [
                x for y in lists if (x := file_lists.read(y, self._index, options.encoding))
            ]

    def labeled_rows(self, must_exist: bool, classes: Collection[str] = ()) -> list[Row]:
        """Return the rows that have a class. Known `classes` help to find the class column."""
        options, rows = self._options, list[Row]()
        for table in self.tables:
            split_name, row_splits = self._splits(table)
            file_column = _file_column(table, self._index, options.file_column)
            taken = [file_column, split_name, options.group_column, "split"]
            is_test = self._split_of(table) == "test"
            labels = _labels(table, taken, options.label_column, is_test, classes)
            if labels is None:
                continue
            is_strict = must_exist and not options.skip_bad_files
            files = self._files(table, file_column, row_splits, is_strict)
            is_grouped = options.group_column and must_exist
            groups = table.filled_column(options.group_column) if is_grouped else [""] * len(table)
            rows += map(Row, files, labels, row_splits, map(plain, groups))
        return [x for x in rows if x.file and x.label]

    def split_rows(self) -> list[Row]:
        """Return the rows that declare a split, without their classes."""
        rows = []
        for table in self.tables:
            if any(row_splits := self._splits(table)[1]):
                file_column = _file_column(table, self._index, self._options.file_column)
                files = self._files(table, file_column, row_splits, is_strict=False)
                rows += [Row(x, "", split, "") for x, split in zip(files, row_splits, strict=True)]
        return [x for x in rows if x.file and x.split]

    def _split_of(self, table: Table) -> str:
        is_inside = table.path.is_relative_to(self._root)
        segments = table.path.relative_to(self._root).parts if is_inside else [table.path.name]
        return next(filter(None, map(splits.role_of, segments)), "")

    def _splits(self, table: Table) -> tuple[str, list[str]]:
        names = [x for x in table.header if plain(x) != plain(self._options.label_column)]
        found = split_column.of_files(table.path, names, table.column)
        (name, cells), table_split = found or ("", [""] * len(table)), self._split_of(table)
        return name, [x or table_split for x in cells]

    def _files(
        self, table: Table, column: str, row_splits: list[str], is_strict: bool
    ) -> list[str]:
        cells = table.column(column)
        found = [*map(_prefer_split, map(self._index.find, cells), row_splits)]
        _check_found(table, cells, found, self._root, is_strict)
        return [x[0] if x else "" for x in found]


def _read(path: Path, index: FileIndex, options: Options) -> Table | None:
    """Return the table, or None if no row names a file. The header is above the first such row."""

    def names_file(cells: list[str]) -> bool:
        return len(cells) > 1 and any(map(index.find, filter(None, cells)))

    try:
        source = TableFile(path, options.encoding)
    except UserError as error:
        if str(path) == options.table:
            raise
        logger.info(f"Skipping a possible label table: {error}")
        return None
    rows = [cells for _, cells in source.all_rows(names_file)]
    if (first := next((n for n, x in enumerate(rows) if names_file(x)), None)) is None:
        return None
    headers = [x for x in rows[:first] if len(x) >= len(rows[first]) and not _has_file_name(x)]
    if not headers:
        return source.without_header(2)
    header = next((x for x in headers if _named(_FILE_COLUMNS + _LABEL_COLUMNS, x)), headers[0])
    return source.under_header(lambda cells: cells == header)


def _has_file_name(cells: list[str]) -> bool:
    return any(re.search(r"\w\.[a-z]\w{1,3}$", x) for x in cells)


def _named(names: Sequence[str], among: Collection[str]) -> str | None:
    return next((x for name in names for x in among if plain(x) == name), None)


def _file_column(table: Table, index: FileIndex, given: str) -> str:
    if given:
        return given
    named = [x for x in table.header if x]
    counts = {x: sum(bool(index.find(cell)) for cell in set(table.column(x)) - {""}) for x in named}
    best = [x for x in named if counts[x] == max(counts.values())]
    if not (column := _named(_FILE_COLUMNS, best) if best[1:] else best[0]):
        raise UserError(f"Several columns of {table.path} name files. Set --file_column.")
    return column


def _labels(
    table: Table, taken: list[str], given: str, is_test: bool, classes: Collection[str]
) -> Sequence[str] | np.ndarray | None:
    others = [x for x in table.header if x and plain(x) not in map(plain, taken)]
    column = (
        given
        or _named(_LABEL_COLUMNS + _LABEL_STUDIO_COLUMNS, others)
        or (len(others) == 1 and others[0])
        or next((x for x in others if classes and all(y in classes for y in table.column(x))), "")
    )
    if is_test and plain(column) not in map(plain, table.header):
        return None
    if column:
        logger.info(f"Reading the classes from the column {column!r} of {table.path}.")
        return _classes_in(table, column, table.column(taken[0]))
    if others and np.isin(one_hot := np.stack([*map(table.column, others)], 1), ["0", "1"]).all():
        logger.info(f"Reading the classes from the one-hot columns of {table.path}.")
        table.refuse((one_hot == "1").sum(axis=1) > 1, lambda _: "more than one class is marked.")
        return np.where((one_hot == "1").any(1), np.array(others, object)[one_hot.argmax(1)], "")
    raise UserError(
        f"Cannot tell which column of {table.path} holds the labels: {', '.join(table.header)}. "
        "Set --label_column."
    )


def _classes_in(table: Table, column: str, files: np.ndarray) -> list[str]:
    """Return each row's class, or "" with a warning if its cell does not hold exactly one."""
    declared = table.class_names.get(plain(column), ())
    class_in = functools.cache(lambda cell: class_of(cell, isinstance(cell, Nested), declared))
    names, problems = [""] * len(table), []
    for row, cell in enumerate(table.column(column)):
        try:
            names[row] = class_in(cell)
        except ValueError as error:
            problems.append(table.error(row, f"the {column!r} of {files[row]} {error}."))
    if problems and not any(names):
        raise UserError(f"{problems[0]} Set --label_column to a column of classes.")
    if problems:
        logger.warning(f"Leaving out {len(problems):,} file(s). The first: {problems[0]}")
    return names


def _prefer_split(files: list[str], split: str) -> list[str]:
    """Return the files in `split` if there are any, since splits may reuse file names."""
    return [x for x in files if splits.split_of(x) == (split or "train")] or files


def _check_found(
    table: Table, cells: np.ndarray, found: list[list[str]], root: Path, is_strict: bool
) -> None:
    table.refuse(
        [len(x) > 1 for x in found],
        lambda row: f"{cells[row]!r} may be {found[row][0]} or {found[row][1]}. Give its folder.",
    )
    if missing := [row for row, x in enumerate(found) if not x]:
        error = table.error(missing[0], f"{root} has no file {cells[missing[0]]!r}.")
        if is_strict:
            raise UserError(f"{error} --skip_bad_files skips such rows.")
        logger.info(f"Skipped {len(missing):,} row(s) without a file. The first: {error}")

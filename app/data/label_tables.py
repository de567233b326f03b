"""Files in flat folders, whose class labels are in a table."""

import collections
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.entries import Entry
from hornwork.data.tables import table_files
from hornwork.data.tables.source import TableFile
from hornwork.data.tables.table import Table, plain
from hornwork.data.text import text_files

_FOLDER_WORDS = {
    "image",
    "images",
    "img",
    "imgs",
    "audio",
    "sounds",
    "clips",
    "wav",
    "wavs",
    "data",
}
_TABLE_FOLDERS = {"meta", "metadata", "annotations", "labels"}
_MAX_TABLES = 10
_FILE_COLUMNS = ("filename", "file name", "fname", "file", "path", "image", "image id", "id")
_LABEL_COLUMNS = ("label", "labels", "class", "class name", "category", "identity", "target")


class Options(NamedTuple):
    """The label table's flags. `table` applies to `run_data`, and to data with no table in it."""

    run_data: str
    table: str
    file_column: str
    label_column: str
    group_column: str
    encoding: str
    skip_bad_files: bool


class _Listed(NamedTuple):
    entries: list[Entry]


def or_else(
    other: splits.DatasetFormat, file_type: folders.FileType, options: Options
) -> splits.DatasetFormat:
    """Return a format that reads labels from a table, and falls back to the `other` format."""

    def find(data: str) -> splits.Splits:
        root, is_run_data = Path(data), data == options.run_data
        is_given = options.table and is_run_data
        if not is_given and not (root.is_dir() and _has_no_class_folder(root)):
            return other.find(data)
        tables = [] if is_given else _tables_in(root)
        tables = tables or [Path(x) for x in [options.table] if x]
        if not (files := list(filter(file_type.holds, folders.names_under(root)))):
            return other.find(data)
        if rows := _rows(root, files, tables, options, must_exist=is_run_data):
            return _to_splits(root, files, rows)
        if options.table or {"train", "test"} <= {splits.split_of(x) for x in files}:
            raise UserError(
                f"No table of {options.table or root} names its {file_type.noun}s. Pass a table of "
                "files and classes as --labels, or put each class in its own folder."
            )
        return other.find(data)

    def files_in(split: object) -> Sequence[Entry]:
        return split.entries if isinstance(split, _Listed) else other.files_in(split)

    return splits.DatasetFormat(find, files_in)


def _has_no_class_folder(folder: Path) -> bool:
    """Return whether all subfolders have generic names, such as train, test and images."""
    subfolders = [x for x in folders.children(folder) if x.is_dir()]
    words = {word for x in subfolders for word in splits.words_of(x.name)}
    generic = {*_FOLDER_WORDS, *_TABLE_FOLDERS, *splits.SPLIT_NAMES, "fold"}
    is_named = all(splits.words_of(x.name) for x in subfolders) and words <= generic
    return is_named and all(
        _has_no_class_folder(x) for x in subfolders if splits.split_of(f"{x.name}/") == "train"
    )


def _tables_in(root: Path) -> list[Path]:
    places = [root, *(x for x in folders.children(root) if x.is_dir())]
    found = (text_files.files_in(place, table_files.ENDINGS) for place in places)
    # A folder with many tables has one per file, and not a label table.
    small_groups = (files for files in found if len(files) <= _MAX_TABLES)
    return [x for files in small_groups for x in files if "submission" not in x.name.lower()]


def _normalized(name: str) -> str:
    """Normalize a file name for matching. Leading zeros go, since spreadsheets drop them."""
    name = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./")
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", name)


class _Index:
    """Looks up files by any suffix of their path, with or without the extension."""

    def __init__(self, files: Collection[str]) -> None:
        self._by_suffix = collections.defaultdict(list)
        for file in files:
            segments = file.split("/")
            suffixes = ["/".join(segments[n:]) for n in range(len(segments))]
            for key in {_normalized(x) for end in suffixes for x in (end, end.rpartition(".")[0])}:
                self._by_suffix[key].append(file)

    def find(self, cell: str) -> list[str]:
        """Return the files that `cell` names, ignoring any outdated leading folders."""
        segments = _normalized(cell).split("/")
        suffixes = ("/".join(segments[n:]) for n in range(len(segments)))
        return next(filter(None, map(self._by_suffix.get, suffixes)), [])


class _Row(NamedTuple):
    file: str
    label: str
    split: str
    group: str


def _rows(
    root: Path, files: list[str], tables: list[Path], options: Options, must_exist: bool
) -> list[_Row]:
    index, rows = _Index(files), []
    for path in tables:
        if (table := _read(path, index, options)) is None:
            continue
        file_column = _file_column(table, index, options.file_column)
        relative = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
        table_split = splits.split_of(f"{relative}/")
        taken = [file_column, options.group_column]
        if (labels := _labels(table, taken, options.label_column, table_split)) is None:
            continue
        cells, row_splits = table.column(file_column), _row_splits(table, table_split)
        found = [*map(_prefer_split, map(index.find, cells), row_splits)]
        _check_found(table, cells, found, root, must_exist and not options.skip_bad_files)
        is_grouped = options.group_column and must_exist
        groups = table.filled_column(options.group_column) if is_grouped else [""] * len(table)
        for matches, label, split, group in zip(found, labels, row_splits, groups, strict=True):
            if matches and label:
                label = unicodedata.normalize("NFC", label)
                split = split or splits.split_of(matches[0]) or "train"
                rows.append(_Row(matches[0], label, split, plain(group)))
    return rows


def _read(path: Path, index: _Index, options: Options) -> Table | None:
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


def _file_column(table: Table, index: _Index, given: str) -> str:
    if given:
        return given
    named = [x for x in table.header if x]
    counts = {x: sum(bool(index.find(cell)) for cell in set(table.column(x)) - {""}) for x in named}
    best = [x for x in named if counts[x] == max(counts.values())]
    if len(best) > 1 and not (best := [x for x in [_named(_FILE_COLUMNS, best)] if x]):
        raise UserError(f"Several columns of {table.path} name files. Set --file_column.")
    return best[0]


def _labels(table: Table, taken: list[str], given: str, split: str) -> np.ndarray | None:
    others = [x for x in table.header if x and plain(x) not in map(plain, [*taken, "split"])]
    column = given or _named(_LABEL_COLUMNS, others) or (len(others) == 1 and others[0])
    if split == "test" and plain(column or "") not in map(plain, table.header):
        return None
    if column:
        logger.info(f"Reading the classes from the column {column!r} of {table.path}.")
        return table.column(column)
    if others and np.isin(one_hot := np.stack([*map(table.column, others)], 1), ["0", "1"]).all():
        logger.info(f"Reading the classes from the one-hot columns of {table.path}.")
        table.refuse((one_hot == "1").sum(axis=1) > 1, lambda _: "more than one class is marked.")
        return np.where((one_hot == "1").any(1), np.array(others, object)[one_hot.argmax(1)], "")
    raise UserError(
        f"Cannot tell which column of {table.path} holds the labels: {', '.join(table.header)}. "
        "Set --label_column."
    )


def _row_splits(table: Table, table_split: str) -> list[str]:
    if not (column := _named(["split"], table.header)):
        return [table_split] * len(table)
    return [splits.split_of(f"{x}/") or table_split for x in table.column(column)]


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


def _to_splits(root: Path, files: list[str], rows: list[_Row]) -> splits.Splits[_Listed]:
    table_files.check_spelling(f"The table of {root}", {x.label for x in rows})
    first = {x.file: x for x in reversed(rows)}
    if conflicting := {x.file: x for x in rows if x.label != first[x.file].label}:
        file = min(conflicting)
        logger.warning(
            f"Leaving out {len(conflicting):,} file(s) with two classes, such as {file}, which "
            f"is both {first[file].label!r} and {conflicting[file].label!r}."
        )
    if unlabeled := [x for x in files if x not in first]:
        logger.info(
            f"Not using {len(unlabeled):,} file(s) with no label, such as {root / unlabeled[0]}."
        )

    def listed(split: str) -> _Listed | None:
        split_rows = (
            x for file, x in sorted(first.items()) if x.split == split and file not in conflicting
        )
        entries = [folders.entry(root, x.file, x.label)._replace(group=x.group) for x in split_rows]
        return _Listed(entries) if entries else None

    training, validation, test = map(listed, ("train", "val", "test"))
    if test and (training or validation):
        logger.info(f"Not using the {len(test.entries):,} file(s) of the test split.")
    return splits.Splits(training or (None if validation else test), validation)

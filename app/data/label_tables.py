"""Files in flat folders, whose classes are in a table."""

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
_MOST_TABLES = 10
_FILE_COLUMNS = ("filename", "file name", "fname", "file", "path", "image", "image id", "id")
_LABEL_COLUMNS = ("label", "labels", "class", "class name", "category", "identity", "target")


class Options(NamedTuple):
    """The flags. `table` is for `own_data`, and for other data only if that has none."""

    own_data: str
    table: str
    file_column: str
    label_column: str
    encoding: str
    skip_bad_files: bool


class _Listed(NamedTuple):
    entries: list[Entry]


def or_else(
    other: splits.DatasetFormat, file_type: folders.FileType, options: Options
) -> splits.DatasetFormat:
    """Labels from a table, unless the `other` layout has them."""

    def find(data: str) -> splits.Splits:
        root, is_own = Path(data), data == options.own_data
        if not (options.table and is_own) and not (root.is_dir() and _has_no_class_folder(root)):
            return other.find(data)
        tables = [] if options.table and is_own else _tables_in(root)
        tables = tables or [Path(x) for x in [options.table] if x]
        if not (files := list(filter(file_type.holds, folders.names_under(root)))):
            return other.find(data)
        if rows := _rows(root, files, tables, options, must_exist=is_own):
            return _parts(root, files, rows)
        if options.table or {"train", "test"} <= {splits.part_of(x) for x in files}:
            raise UserError(
                f"No table of {options.table or root} names its {file_type.noun}s. Give one with "
                "their classes as --labels, or put each class in a folder."
            )
        return other.find(data)

    def files_in(part: object) -> Sequence[Entry]:
        return part.entries if isinstance(part, _Listed) else other.files_in(part)

    return splits.DatasetFormat(find, files_in)


def _has_no_class_folder(folder: Path) -> bool:
    """Whether no folder's name is a class's: they are such as train, test and images."""
    inner = [x for x in folders.children(folder) if x.is_dir()]
    words = {word for x in inner for word in splits.words_of(x.name)}
    known = {*_FOLDER_WORDS, *_TABLE_FOLDERS, *splits.PARTS, "fold"}
    is_named = all(splits.words_of(x.name) for x in inner) and words <= known
    return is_named and all(
        _has_no_class_folder(x) for x in inner if splits.part_of(f"{x.name}/") == "train"
    )


def _tables_in(root: Path) -> list[Path]:
    places = [root, *(x for x in folders.children(root) if x.is_dir())]
    found = (text_files.files_in(place, table_files.ENDINGS) for place in places)
    few = (files for files in found if len(files) <= _MOST_TABLES)  # Or else each file has one.
    return [x for files in few for x in files if "submission" not in x.name.lower()]


def _spelling(name: str) -> str:
    """A spreadsheet drops the zeros before a number."""
    name = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./")
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", name)


class _Index:
    """Files by each end of their path, with or without the extension."""

    def __init__(self, files: Collection[str]) -> None:
        self._by_end = collections.defaultdict(list)
        for file in files:
            steps = file.split("/")
            ends = ["/".join(steps[n:]) for n in range(len(steps))]
            for key in {_spelling(x) for end in ends for x in (end, end.rpartition(".")[0])}:
                self._by_end[key].append(file)

    def find(self, cell: str) -> list[str]:
        """The cell may start with folders that the data no longer lies in."""
        steps = _spelling(cell).split("/")
        ends = ("/".join(steps[n:]) for n in range(len(steps)))
        return next(filter(None, map(self._by_end.get, ends)), [])


class _Row(NamedTuple):
    file: str
    label: str
    part: str


def _rows(
    root: Path, files: list[str], tables: list[Path], options: Options, must_exist: bool
) -> list[_Row]:
    index, rows = _Index(files), []
    for path in tables:
        if (table := _read(path, index, options)) is None:
            continue
        names = _file_column(table, index, options.file_column)
        place = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
        own_part = splits.part_of(f"{place}/")
        if (labels := _labels(table, names, options.label_column, own_part)) is None:
            continue
        cells, stated = table.column(names), _stated_parts(table, own_part)
        found = [_of_part(index.find(x), part) for x, part in zip(cells, stated, strict=True)]
        _check_found(table, cells, found, root, must_exist and not options.skip_bad_files)
        for matches, label, part in zip(found, labels, stated, strict=True):
            if matches and label:
                label = unicodedata.normalize("NFC", label)
                rows.append(_Row(matches[0], label, part or splits.part_of(matches[0]) or "train"))
    return rows


def _read(path: Path, index: _Index, options: Options) -> Table | None:
    """Its header is the row above the first that names a file. None if no row does."""

    def names_file(cells: list[str]) -> bool:
        return len(cells) > 1 and any(map(index.find, filter(None, cells)))

    try:
        source = TableFile(path, options.encoding)
    except UserError as error:
        if str(path) == options.table:
            raise
        logger.info(f"Not using a file that may be a table: {error}")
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
        raise UserError(f"Several columns of {table.path} name files. Choose by --file_column.")
    return best[0]


def _labels(table: Table, names: str, given: str, part: str) -> np.ndarray | None:
    others = [x for x in table.header if x and plain(x) not in (plain(names), "split")]
    column = given or _named(_LABEL_COLUMNS, others) or (len(others) == 1 and others[0])
    if part == "test" and plain(column or "") not in map(plain, table.header):
        return None
    if column:
        logger.info(f"Reading the classes from the column {column!r} of {table.path}.")
        return table.column(column)
    if others and np.isin(marks := np.stack([*map(table.column, others)], 1), ["0", "1"]).all():
        logger.info(f"Reading the classes from {table.path}, which has a column for each.")
        table.refuse((marks == "1").sum(axis=1) > 1, lambda _: "more than one class is marked.")
        return np.where((marks == "1").any(1), np.array(others, object)[marks.argmax(1)], "")
    raise UserError(f"{table.path} has {', '.join(table.header)}. Choose by --label_column.")


def _stated_parts(table: Table, own_part: str) -> list[str]:
    if not (column := _named(["split"], table.header)):
        return [own_part] * len(table)
    return [splits.part_of(f"{x}/") or own_part for x in table.column(column)]


def _of_part(files: list[str], part: str) -> list[str]:
    """The files of train and test may have the same names."""
    return [x for x in files if splits.part_of(x) == (part or "train")] or files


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


def _parts(root: Path, files: list[str], rows: list[_Row]) -> splits.Splits[_Listed]:
    table_files.check_spelling(f"The table of {root}", {x.label for x in rows})
    first = {x.file: x for x in reversed(rows)}
    if twice := {x.file: x for x in rows if x.label != first[x.file].label}:
        file = min(twice)
        logger.warning(
            f"Leaving out {len(twice):,} file(s) with two classes, such as {file}, which "
            f"is both {first[file].label!r} and {twice[file].label!r}."
        )
    if unlabelled := [x for x in files if x not in first]:
        logger.info(
            f"Not using {len(unlabelled):,} file(s) with no label, such as {root / unlabelled[0]}."
        )

    def listed(part: str) -> _Listed | None:
        own = (x for file, x in sorted(first.items()) if x.part == part and file not in twice)
        entries = [folders.entry(root, x.file, x.label) for x in own]
        return _Listed(entries) if entries else None

    training, validation, test = map(listed, ("train", "val", "test"))
    if test and (training or validation):
        logger.info(f"Not using the {len(test.entries):,} file(s) of the test part.")
    return splits.Splits(training or (None if validation else test), validation)

"""Combining a data set's class folders with the labels and splits that its tables declare."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data import folders, shard_sets, splits
from hornwork.data.entries import Entry
from hornwork.data.formats import file_lists
from hornwork.data.formats.label_tables import Options, Reader, Row
from hornwork.data.images import shard_formats
from hornwork.data.tables import table_files
from hornwork.data.text import text_files

_GENERIC_WORDS = {
    *("image", "images", "img", "imgs", "audio", "sounds", "clips", "wav", "wavs", "data"),
    *("meta", "metadata", "annotations", "labels", "fold", *splits.SPLIT_NAMES),
}
_MAX_TABLES = 10
# A file that several tables list belongs to the first of these, so that it never trains by mistake.
_PRECEDENCE = {"val": 0, "test": 1, "train": 2}


class Listed(NamedTuple):
    entries: Sequence[Entry]


def or_else(
    other: splits.DatasetFormat, file_type: folders.FileType, options: Options
) -> splits.DatasetFormat:
    """Return a format that reads labels from tables, and falls back to the `other` format."""

    def find(data: str) -> splits.Splits:
        root = Path(data)
        return _Folder(root, file_type, options).find(other) if root.is_dir() else other.find(data)

    def files_in(split: object) -> Sequence[Entry]:
        return split.entries if isinstance(split, Listed) else other.files_in(split)

    return splits.DatasetFormat(find, files_in)


@dataclasses.dataclass(frozen=True)
class _Folder:
    root: Path
    file_type: folders.FileType
    options: Options

    def find(self, other: splits.DatasetFormat) -> splits.Splits:
        has_classes = all(map(self._has_classes, {self.root, self._base}))
        names_column = self._is_run_data and self.options.label_column and self._tables
        if (self._is_given or names_column or not has_classes) and (
            files := self._files(self.root)
        ):
            rows = self._labeled_rows(files)
            found = self._to_splits(files, rows)
            if found.training or (found.validation and not has_classes):
                return found
            if self.options.table and not rows:
                raise self._no_table()
        training, validation = found = other.find(str(self.root))
        if not isinstance(training, Path):
            return found
        if training == self.root:
            is_wrapped = (
                self._is_run_data and self._base != training and folders.subfolders(self._base)
            )
            training = self._base if is_wrapped else training
            return self._split_by_tables(training) or splits.Splits(training, None)
        if not has_classes:
            raise self._no_table()
        if validation and not self._has_classes(validation):
            return splits.Splits(training, self._flat_validation(validation, training))
        return found

    @property
    def _is_run_data(self) -> bool:
        return str(self.root) == self.options.run_data

    @property
    def _is_given(self) -> bool:
        return bool(self.options.table) and self._is_run_data

    @functools.cached_property
    def _base(self) -> Path:
        return folders.unwrapped(self.root, self.file_type)

    def _no_table(self) -> UserError:
        return UserError(
            f"No table of {self.options.table or self.root} names its {self.file_type.noun}s. Pass "
            "a table of files and classes as --labels, or put each class in its own folder."
        )

    def _files(self, folder: Path) -> list[str]:
        prefix = "" if folder == self.root else f"{folder.relative_to(self.root).as_posix()}/"
        return [prefix + x for x in folders.names_under(folder) if self.file_type.holds(x)]

    def _has_classes(self, folder: Path) -> bool:
        """Return whether a subfolder is named otherwise than train, test, images and the like."""
        roles = folders.split_folders(folder)
        return any(
            self._has_classes(x)
            if roles.get(x) == "train"
            else x not in roles and not _is_generic(x.name)
            for x in folders.holding(folder, self.file_type)
        )

    @functools.cached_property
    def _tables(self) -> list[Path]:
        """The possible tables, from the data's folder down to the folders of its splits."""
        wrappers = [
            x for x in [*self._base.parents[::-1], self._base] if x.is_relative_to(self.root)
        ]
        places = dict.fromkeys(wrappers)
        for inner in map(folders.subfolders, wrappers):
            places |= {x: None for x in inner if len(inner) <= _MAX_TABLES or _is_generic(x.name)}
        found = (text_files.files_in(place, table_files.ENDINGS) for place in places)
        # A folder with many tables has one per file, and not a label table.
        paths = [x for xs in found for x in xs if len(xs) <= _MAX_TABLES or "-of-" in x.name]
        paths = [x for x in paths if "submission" not in x.name.lower()]
        return [x for x in paths if x.suffix != ".parquet" or not shard_formats.embeds_files(x)]

    def _reader(self, files: list[str], paths: list[Path]) -> Reader:
        given = [Path(x) for x in [self.options.table] if x]
        return Reader(self.root, files, given if self._is_given else paths or given, self.options)

    def _declared_names(self, rows: list[Row], reader: Reader) -> dict[str, str]:
        beside = [x for table in reader.tables for x in sorted(table.path.parent.glob("*.txt"))]
        others = [x for x in beside + self._tables if all(x != y.path for y in reader.tables)]
        return file_lists.declared_names(others, {x.label for x in rows}, self.options.encoding)

    def _labeled_rows(self, files: list[str]) -> list[Row]:
        reader = self._reader(files, self._tables)
        shard_sets.check_complete([x.path for x in reader.tables if "-of-" in x.path.name])
        rows = reader.labeled_rows(must_exist=self._is_run_data)
        if not reader.has_lists:
            return rows
        rows = [x for x in rows if x.label != "-1"]
        names = self._declared_names(rows, reader) or file_lists.folder_names(x[:2] for x in rows)
        return [x._replace(label=names.get(x.label, x.label)) for x in rows]

    def _flat_validation(self, folder: Path, training: Path) -> Listed | None:
        """Label a flat validation folder beside class folders, as ImageNet is shipped."""
        files, classes = self._files(folder), {x.name for x in folders.subfolders(training)}
        paths = [x for x in self._tables if splits.role_of(x.stem) in ("", "val")]
        reader = self._reader(files, [x for x in paths if not x.is_relative_to(training)])
        rows = [x for x in reader.labeled_rows(False, classes) if x.split in ("", "val")]
        if not rows:
            logger.warning(
                f"Not using {folder}: it has no class folders, and no table labels its files. "
                "Holding out training files instead. Give a table as --labels to validate on it."
            )
            return None
        labels = {x.label for x in rows}
        if labels.isdisjoint(classes):
            names = self._numbered_folders() or self._declared_names(rows, reader)
            names = {x: names.get(x, x) for x in labels}
            # Kaggle's labels are followed by boxes, and synsets by their words.
            names = {x: y if y in classes else y.split()[0] for x, y in names.items()}
            if not classes.isdisjoint(names.values()):
                rows = [x._replace(label=names[x.label]) for x in rows]
            elif all(x.isdecimal() for x in labels) and not any(x.isdecimal() for x in classes):
                raise UserError(
                    f"{reader.tables[0].path} numbers its classes, but {training} names them. List "
                    "the class folders in the order of their numbers in a classes.txt."
                )
        return self._to_splits(files, [x._replace(split="val") for x in rows]).validation

    def _numbered_folders(self) -> dict[str, str]:
        """Return the class folder of each number, from lines such as `n01440764/a.JPEG 0`."""
        lists = [
            x for x in file_lists.lists_among(self._tables) if splits.role_of(x.stem) == "train"
        ]
        lines = (x for path in lists for x in text_files.lines_of(path, self.options.encoding))
        return file_lists.folder_names(x for line in lines if (x := line.rsplit(None, 1))[1:])

    def _split_by_tables(self, folder: Path) -> splits.Splits[Listed] | None:
        """Split class folders as their tables declare. Without a list for it, the rest trains."""
        if not self._tables or not self._has_classes(folder):
            return None
        files = self._files(folder)
        try:
            rows = self._reader(files, self._tables).split_rows()
        except UserError as error:
            logger.warning(f"Not looking for splits in the tables of {self.root}: {error}")
            return None
        if (declared := {x.split for x in rows}) <= {"train"}:
            return None
        logger.info(f"Reading the splits of the class folders from the tables of {self.root}.")
        rows += [Row(x, "", "train", "") for x in files if "train" not in declared]
        depth = len(folder.relative_to(self.root).parts)
        rows = [
            x._replace(label=x.file.split("/")[depth]) for x in rows if x.file.count("/") > depth
        ]
        return self._to_splits(files, rows)

    def _to_splits(self, files: list[str], rows: list[Row]) -> splits.Splits[Listed]:
        root = self.root
        table_files.check_spelling(f"The table of {root}", {x.label for x in rows})
        rows = sorted(rows, key=lambda x: _PRECEDENCE.get(x.split, len(_PRECEDENCE)))
        first = {x.file: x for x in reversed(rows)}
        if conflicting := {x.file: x for x in rows if x.label != first[x.file].label}:
            file = min(conflicting)
            logger.warning(
                f"Leaving out {len(conflicting):,} file(s) with two classes, such as {file}, which "
                f"is both {first[file].label!r} and {conflicting[file].label!r}."
            )
        if rows and (unlabeled := [x for x in files if x not in first]):
            logger.info(
                f"Not using {len(unlabeled):,} unlabeled file(s), such as {root / unlabeled[0]}."
            )
        by_split: dict[str, list[Entry]] = {}
        for file in sorted(first.keys() - conflicting.keys()):
            _, label, split, group = first[file]
            entry = folders.entry(root, file, label)._replace(group=group)
            by_split.setdefault(split or splits.split_of(file) or "train", []).append(entry)
        training, validation, test = (
            Listed(by_split[x]) if x in by_split else None for x in ("train", "val", "test")
        )
        if test and (training or validation):
            logger.info(f"Not using the {len(test.entries):,} file(s) of the test split.")
        return splits.Splits(training or (None if validation else test), validation)


def _is_generic(name: str) -> bool:
    words = splits.words_of(name)
    is_part = words[-2:] == ["images", "part"]  # As in HAM10000_images_part_1.
    return is_part or (bool(words) and _GENERIC_WORDS.issuperset(words))

"""Sharded datasets: a few large files, each with many labeled images."""

import array
import bisect
import functools
import io
import itertools
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hornwork.core.console import logger, progress, silenced
from hornwork.core.errors import UserError
from hornwork.data import folders, shard_sets, splits
from hornwork.data.entries import Entry, Lazy
from hornwork.data.images.shard_formats import Columns, Format, Parquet, embeds_files, format_of


class Rows(NamedTuple):
    """The records of one split, in shards that have a column of splits."""

    paths: list[Path]
    split: str


def find(root: Path, images: folders.FileType) -> splits.Splits[list[Path]] | None:
    """Return each split's shards, by a word in their paths, or None if `root` has no shards."""
    if not root.is_dir():
        return splits.Splits([root], None) if root.is_file() and format_of(root.name) else None
    if not (paths := _shards_in(root, images)):
        return None
    words_of = {x: set(re.findall("[a-z]+", str(x.relative_to(root)).lower())) for x in paths}
    shard_sets.check_complete(list(words_of))

    def named(words: Collection[str]) -> list[Path]:
        return [path for path, path_words in words_of.items() if not path_words.isdisjoint(words)]

    tests = set(named((*splits.TEST, "testing")))
    found = splits.find(named, whole=[x for x in words_of if x not in tests] or list(words_of))
    training, validation = (set(split or ()) for split in found)
    if both := training & (validation | (tests if named(splits.TRAIN) else set())):
        raise UserError(f"The path of {min(both)} names two splits. Rename it.")
    if unused := sorted(set(words_of) - training - validation):
        logger.info(f"Not using {len(unused):,} shard(s) of another split, such as {unused[0]}.")
    return found


def _shards_in(root: Path, images: folders.FileType) -> list[Path]:
    """List the shards, or none if `root` has class folders, whatever archives lie beside them."""

    def first_three(paths: Iterable[Path]) -> list[Path]:
        others = (x for x in paths if x.name.lower() not in folders.PICTURE_FOLDERS)
        return list(itertools.islice(others, 3))

    with_images = first_three(folders.holding(root, images))
    is_every_folder = len(with_images) == 2 == len(first_three(folders.subfolders(root)))
    if (
        len(with_images) > 2
        or is_every_folder
        or any(splits.role_of(x.name) and any(folders.holding(x, images)) for x in with_images)
    ):
        return []
    names = (x for x in folders.names_under(root) if not images.holds(x))
    paths = [root / x for x in names if format_of(x)]
    shards = [x for x in paths if not _is_side_file(x)]
    if not (shards or with_images):
        return paths
    if others := sorted(set(paths) - set(shards)):
        logger.info(f"Not using {len(others):,} file(s) that are no shards, such as {others[0]}.")
    return shards


def _is_side_file(path: Path) -> bool:
    """Return whether a file is a table of metadata, or an archive of other files."""
    if format_of(path.name) is Parquet:
        return not embeds_files(path)
    is_download = path.suffix.lower() in (".gz", ".tgz") and not splits.role_of(path.name)
    return is_download or (path.suffix == ".tar" and path.with_suffix("").is_dir())


def _reader(paths: Sequence[Path], columns: Columns) -> Format:
    if len(formats := {format_of(path.name): path for path in paths}) > 1:
        first, second, *_ = formats.values()
        raise UserError(f"{first} and {second} are shards of two formats. Keep one kind.")
    return next(filter(None, formats))(columns)


def split_by_column(found: splits.Splits[list[Path]], columns: Columns) -> splits.Splits:
    """Divide the training shards by their column of splits, if that names other splits."""
    if not (paths := found.training):
        return found
    reader = _reader(paths, columns)
    with silenced():
        declared = {x or "train" for path in paths for x in reader.row_splits(path)}
    if len(declared) < 2:
        return found
    training, validation = (Rows(paths, x) if x in declared else None for x in ("train", "val"))
    return splits.Splits(training, found.validation or validation)


def index(paths: Sequence[Path], columns: Columns, split: str = "") -> Sequence[Entry]:
    """List the labeled records, keeping only each one's label and position: 24 bytes per record."""
    reader, bar = _reader(paths, columns), progress("Listing records")
    numbers = array.array("i")
    labels, positions, ends = array.array("i"), array.array("q"), []
    ids: dict[str, int] = {}
    for path in paths:
        row_splits = reader.row_splits(path) if split else []
        for number, (label, *position) in enumerate(reader.records(path), 1):
            row_split = (row_splits[number - 1] if row_splits else "") or "train"
            if label and split in ("", row_split):
                labels.append(ids.setdefault(label, len(ids)))
                numbers.append(number)
                positions.extend(position)
            bar.update()
        ends.append(len(labels))
    if not labels:
        raise UserError(next(iter(reader.problems), f"{paths[0]} holds no images."))
    logger.info(
        f"Reading {len(paths):,} {reader.name} shard(s) such as {paths[0]}, with the images in "
        f"{reader.fields_used['image']!r} and the classes in {reader.fields_used['label']!r}."
    )
    if problems := reader.problems:
        logger.warning(f"Leaving out {len(problems):,} record(s). The first: {problems[0]}")
    names = list(ids)
    root = os.path.commonpath([path.parent for path in paths])
    keys = [path.relative_to(root).as_posix() for path in paths]

    def open_record(path: Path, row: int) -> io.BytesIO:
        return io.BytesIO(reader.read(path, positions[2 * row], positions[2 * row + 1]))

    def entry(row: int) -> Entry:
        class_name, shard = names[labels[row]], bisect.bisect(ends, row)
        number, opener = numbers[row], functools.partial(open_record, paths[shard], row)
        return Entry(f"{paths[shard]}#{number}", f"{keys[shard]}#{number}", class_name, opener)

    return Lazy(len(labels), entry)

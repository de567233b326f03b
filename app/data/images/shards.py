"""Sharded datasets: a few large files, each with many labeled images."""

import array
import bisect
import functools
import io
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.data import folders, shard_sets, splits
from hornwork.data.entries import Entry, Lazy
from hornwork.data.images.shard_formats import Columns, format_of


def find(root: Path, images: folders.FileType) -> splits.Splits[list[Path]] | None:
    """Return each split's shards, by a word in their paths, or None if `root` has no shards."""
    if not root.is_dir():
        return splits.Splits([root], None) if root.is_file() and format_of(root.name) else None
    words_of = {}
    for name in folders.names_under(root):
        if "/" in name and images.holds(name):
            return None  # These are class folders, whatever archives lie beside them.
        if format_of(name):
            words_of[root / name] = set(re.findall("[a-z]+", name.lower()))
    if not words_of:
        return None
    shard_sets.check_complete(list(words_of))

    def named(words: Collection[str]) -> list[Path]:
        return [path for path, path_words in words_of.items() if not path_words.isdisjoint(words)]

    tests = set(named(splits.TEST))
    found = splits.find(named, whole=[x for x in words_of if x not in tests] or list(words_of))
    training, validation = (set(split or ()) for split in found)
    if both := training & (validation | (tests if named(splits.TRAIN) else set())):
        raise UserError(f"The path of {min(both)} names two splits. Rename it.")
    if unused := sorted(set(words_of) - training - validation):
        logger.info(f"Not using {len(unused):,} shard(s) of another split, such as {unused[0]}.")
    return found


def index(paths: Sequence[Path], columns: Columns) -> Sequence[Entry]:
    """List the records, keeping only each one's label and position: 20 bytes per record."""
    if len(formats := {format_of(path.name): path for path in paths}) > 1:
        first, second, *_ = formats.values()
        raise UserError(f"{first} and {second} are shards of two formats. Keep one kind.")
    reader, bar = next(filter(None, formats))(columns), progress("Listing records")
    labels, positions, ends = array.array("i"), array.array("q"), []
    ids: dict[str, int] = {}
    for path in paths:
        for label, *position in reader.records(path):
            labels.append(ids.setdefault(label, len(ids)))
            positions.extend(position)
            bar.update()
        ends.append(len(labels))
    if not labels:
        raise UserError(f"{paths[0]} holds no images.")
    names, starts = list(ids), [0, *ends]
    root = os.path.commonpath([path.parent for path in paths])
    keys = [path.relative_to(root).as_posix() for path in paths]

    def open_record(path: Path, row: int) -> io.BytesIO:
        return io.BytesIO(reader.read(path, positions[2 * row], positions[2 * row + 1]))

    def entry(row: int) -> Entry:
        class_name, shard = names[labels[row]], bisect.bisect(ends, row)
        number, opener = row - starts[shard] + 1, functools.partial(open_record, paths[shard], row)
        return Entry(f"{paths[shard]}#{number}", f"{keys[shard]}#{number}", class_name, opener)

    return Lazy(len(labels), entry)

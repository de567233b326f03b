"""The formats of image datasets, and the built-in dataset."""

import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hornwork.core.errors import UserError
from hornwork.core.paths import BUILT_IN
from hornwork.data import folders
from hornwork.data.entries import Entry
from hornwork.data.images import decoding, shards
from hornwork.data.images.shard_formats import Columns
from hornwork.data.reading import read_each
from hornwork.data.splits import DatasetFormat, Splits

IMAGES = folders.FileType("image", decoding.EXTENSIONS)


def _digits(data: str, with_classes: bool) -> list[Entry]:
    if data != f"{BUILT_IN}digits":
        raise UserError(f"The only built-in data is the images {BUILT_IN}digits, not {data!r}.")
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)
    files = (functools.partial(io.BytesIO, b"P5 8 8 255 " + x.tobytes()) for x in pixels)  # PGM
    return [
        Entry(f"digit {row}", f"{label}/{row}", str(label) if with_classes else "", file)
        for row, (file, label) in enumerate(zip(files, digits.target, strict=True))
    ]


def _or_built_in(dataset_format: DatasetFormat, with_classes: bool) -> DatasetFormat:
    def find(data: str) -> Splits:
        return Splits(data, None) if data.startswith(BUILT_IN) else dataset_format.find(data)

    def files_in(split: str | Path) -> Sequence[Entry]:
        return (
            _digits(split, with_classes)
            if isinstance(split, str)
            else dataset_format.files_in(split)
        )

    return DatasetFormat(find, files_in)


CLASS_FOLDERS = _or_built_in(folders.class_folders(IMAGES), with_classes=True)
UNLABELED = _or_built_in(
    DatasetFormat(folders.find_subfolders, lambda x: folders.list_under(x, x, IMAGES)),
    with_classes=False,
)


def labelled(columns: Columns) -> DatasetFormat:
    """Return the format of labeled images: shards if there are any, or else class folders."""

    def find(data: str) -> Splits:
        found = shards.find(Path(data), IMAGES)
        return shards.split_by_column(found, columns) if found else CLASS_FOLDERS.find(data)

    def files_in(split: shards.Rows | list[Path] | Path | str) -> Sequence[Entry]:
        if isinstance(split, shards.Rows):
            return shards.index(split.paths, columns, split.split)
        if isinstance(split, list):
            return shards.index(split, columns)
        return CLASS_FOLDERS.files_in(split)

    return DatasetFormat(find, files_in)


def read_inputs(
    inputs: Sequence[str], skip_bad_files: bool, white_level: int
) -> Iterator[tuple[Entry, np.ndarray]]:
    """Yield the given images, and those in the given folders, at their original sizes."""
    entries = folders.list_inputs(inputs, IMAGES)
    return read_each(
        entries, lambda entry: decoding.decode(entry.name, white_level), skip_bad_files
    )

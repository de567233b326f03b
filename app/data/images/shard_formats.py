"""Random access to the records of WebDataset, TFRecord and Parquet files."""

import abc
import contextlib
import itertools
import json
import os
import re
import tarfile
import tempfile
import threading
import unicodedata
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from hornwork.core import extras
from hornwork.core.console import listed
from hornwork.core.errors import UserError
from hornwork.data.images.decoding import EXTENSIONS

_LABELS = ("cls", "label", "labels", "class", "fine_label", "identity")


class Columns(NamedTuple):
    """The record fields that the flags name. Empty means the format's conventional field."""

    image: str
    label: str


class Format(abc.ABC):
    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    @abc.abstractmethod
    def records(self, path: Path) -> Iterator[tuple[str, int, int]]:
        """Yield each record's class name and the two numbers by which `read` finds its image."""

    def read(self, path: Path, start: int, length: int, /) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(length)

    def field(self, role: str, usual: Sequence[str], fields: Collection[str], where: Any) -> str:
        """Return the field that holds `role`, which is "image" or "label"."""
        given = getattr(self.columns, role)
        by_lower_case = {field.lower(): field for field in fields}
        for name in [given] if given else usual:
            if name.lower() in by_lower_case:
                return name if name in fields else by_lower_case[name.lower()]
        raise UserError(
            f"{where} has no {given or role}. Its fields are {listed(list(fields), 20)}. Name "
            f"the right one with --{role}_column."
        )


def _class_name(label: Any, where: Any, names: Sequence[str] = ()) -> str:
    """Return the class name for a label: a string, or an integer that may index `names`."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
    text = unicodedata.normalize("NFC", text.strip())
    if not isinstance(label, int | str | bytes) or text in ("", "-1"):
        raise UserError(f"{where} has no class: its label is {label!r}.")
    if names and not (isinstance(label, int) and 0 <= label < len(names)):
        raise UserError(f"{where} has the label {label!r}, but {len(names)} classes are named.")
    return names[int(text)] if names else text


class WebDataset(Format):
    """A record is a run of adjacent tar members whose names agree up to the first dot."""

    def records(self, path: Path) -> Iterator[tuple[str, int, int]]:
        try:
            with tarfile.open(path, "r:") as archive:
                files = ((_key_and_field(x.name), x) for x in archive if x.isfile())
                visible = (x for x in files if not x[0][0].endswith("/"))
                for key, group in itertools.groupby(visible, lambda x: x[0][0]):
                    members = {field: member for (_, field), member in group}
                    yield self._record(archive, members, f"The record {key} of {path}")
                _check_end(path, archive.offset)
        except tarfile.TarError as error:
            raise UserError(
                f"{path} is damaged, or compressed ({error}). A shard must be a plain tar archive."
            ) from None

    def _record(self, archive: Any, members: dict, where: str) -> tuple[str, int, int]:
        image = members[self.field("image", [x[1:] for x in EXTENSIONS], members, where)]
        fields = dict(members)
        if "json" in members and (self.columns.label or "cls") not in members:
            try:
                fields = {**json.load(archive.extractfile(members["json"])), **members}
            except (ValueError, TypeError, RecursionError) as error:
                raise UserError(f"{where} has no JSON object in its .json: {error}.") from None
        label = fields[self.field("label", _LABELS, fields, where)]
        if isinstance(label, tarfile.TarInfo):
            label = archive.extractfile(label).read()
        return _class_name(label, where), image.offset_data, image.size


def _key_and_field(name: str) -> tuple[str, str]:
    """Split a member's name at its first dot. A hidden file's key ends in a slash."""
    folder, _, base = name.rpartition("/")
    stem, _, field = base.partition(".")
    return (f"{folder}/{stem}" if folder or not stem else stem), field


def _check_end(path: Path, offset: int) -> None:
    """Check that only zeros remain, as `tarfile` mistakes a damaged header for the end."""
    with path.open("rb") as file:
        file.seek(offset)
        rest = iter(lambda: file.read(2**20), b"")
        if path.stat().st_size < offset + tarfile.BLOCKSIZE or any(x.strip(b"\0") for x in rest):
            raise tarfile.ReadError(f"it is unreadable from byte {offset:,}")


class TFRecords(Format):
    """Records are `tf.train.Example`s, as written by ImageNet's scripts and TensorFlow Datasets."""

    _NAMES = ("image/class/synset", "image/class/text", "image/class/label", *_LABELS)
    _BYTES_BEFORE, _BYTES_AFTER = 12, 4  # A record's length and checksums.

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._numbers: dict[str, Any] = {}

    def records(self, path: Path) -> Iterator[tuple[str, int, int]]:
        end, records = 0, tf.data.TFRecordDataset(os.fsencode(path), buffer_size=2**20)
        with contextlib.suppress(tf.errors.DataLossError, DecodeError):
            for number, record in enumerate(records.as_numpy_iterator(), 1):
                name, image = self._record(record, f"Record {number:,} of {path}")
                yield name, end + self._BYTES_BEFORE + record.index(image), len(image)
                end += self._BYTES_BEFORE + len(record) + self._BYTES_AFTER
        if end != path.stat().st_size:
            raise UserError(
                f"{path} is damaged after byte {end:,}, or compressed. A shard must be a plain "
                "TFRecord file of tf.train.Example."
            )

    def _record(self, record: bytes, where: str) -> tuple[str, bytes]:
        features = tf.train.Example.FromString(record).features.feature
        lists = {
            name: x.bytes_list.value or x.int64_list.value or x.float_list.value
            for name, x in sorted(features.items())
        }
        fields = {name: x[0] if len(x) == 1 else list(x) for name, x in lists.items() if x != [b""]}
        image = fields[self.field("image", ("image/encoded", "image"), fields, where)]
        if not isinstance(image, bytes):
            raise UserError(f"{where} has no encoded image in its image field.")
        name = _class_name(fields[self.field("label", self._NAMES, fields, where)], where)
        number = None if self.columns.label else fields.get("image/class/label")
        if self._numbers.setdefault(name, number) != number:  # Two ImageNet classes are "crane".
            raise UserError(
                f"{where} names the classes {self._numbers[name]} and {number} both {name!r}. "
                "Give --label_column=image/class/label."
            )
        return name, image


class Parquet(Format):
    """Parquet is read by row group, so a group's images go to a temporary file at first use."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._library = extras.require("pyarrow.parquet", "parquet", "A Parquet file")
        self._scratch, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._scratch.close)
        self._offsets: dict[tuple[Path, int], np.ndarray] = {}
        self._damage: dict[tuple[Path, int], str] = defaultdict(lambda: "it ends early")

    def records(self, path: Path) -> Iterator[tuple[str, int, int]]:
        try:
            with self._library.ParquetFile(path) as file:
                self._image_column(file, path)
                column = self.field("label", _LABELS, file.schema_arrow.names, path)
                # Hugging Face's datasets keep the names of their classes here.
                stored = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
                feature = stored.get("info", {}).get("features", {}).get(column)
                names = feature.get("names", ()) if isinstance(feature, dict) else ()
                numbers = itertools.count(1)
                for group in range(file.num_row_groups):
                    labels = file.read_row_group(group, [column])[column].to_pylist()
                    for row, label in enumerate(labels):
                        where = f"Row {next(numbers):,} of {path}"
                        yield _class_name(label, where, names), group, row
        except UserError:
            raise
        except (ValueError, OSError, RecursionError) as error:
            raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None

    def _image_column(self, file: Any, path: Path) -> str:
        column = self.field("image", ("image", "img", "jpg", "png"), file.schema_arrow.names, path)
        kind = str(file.schema_arrow.field(column).type)
        if not re.search(r"^\w*binary|^struct<.*\bbytes: \w*binary", kind):
            raise UserError(f"The column {column} of {path} must hold image files, not {kind}.")
        return column

    def read(self, path: Path, group: int, row: int, /) -> bytes:
        with self._lock:
            if (path, group) not in self._offsets:
                self._offsets[path, group] = self._unpack(path, group)
            if len(span := self._offsets[path, group][row : row + 2].tolist()) < 2:
                raise OSError(f"its row group is damaged: {self._damage[path, group]}")
            self._scratch.seek(span[0])
            return self._scratch.read(span[1] - span[0])

    def _unpack(self, path: Path, group: int) -> np.ndarray:
        """Unpack a row group as far as it is readable, and return the offsets between images."""
        offsets = [self._scratch.seek(0, os.SEEK_END)]
        try:
            with self._library.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                for batch in file.iter_batches(32, [group], [self._image_column(file, path)]):
                    for cell in batch.column(0).to_pylist():
                        self._append(cell["bytes"] if isinstance(cell, dict) else cell)
                        offsets.append(self._scratch.tell())
        except UserError:
            raise
        except (ValueError, OSError) as error:
            self._damage[path, group] = str(error).partition("\n")[0]
        return np.array(offsets)

    def _append(self, image: bytes | None) -> None:
        try:
            self._scratch.write(image or b"")
            self._scratch.flush()
        except OSError as error:  # Not a bad image, so --skip_bad_files must not skip it.
            raise UserError(
                f"Cannot unpack the Parquet images in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for them."
            ) from None


_FORMATS: dict[str, type[Format]] = {
    r"\.(tar|tar\.gz|tgz)$": WebDataset,
    r"(\.tfrec(ords?)?|-\d+-of-\d+)(\.gz)?$": TFRecords,
    r"\.(parquet|pq)$": Parquet,
}


def format_of(name: str) -> type[Format] | None:
    return next((x for end, x in _FORMATS.items() if re.search(end, name, re.IGNORECASE)), None)

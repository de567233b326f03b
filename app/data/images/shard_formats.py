"""Random access to the records of WebDataset, TFRecord and Parquet files."""

import abc
import contextlib
import itertools
import json
import math
import os
import re
import tarfile
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from pyarrow import parquet

from hornwork.core.console import listed
from hornwork.core.errors import UserError
from hornwork.data.images.decoding import EXTENSIONS
from hornwork.data.tables import hugging_face, split_column
from hornwork.data.tables.class_cells import class_of

_LABELS = ("cls", "label", "labels", "class", "fine_label", "identity")
_IMAGE_FIELDS = [x[1:] for x in EXTENSIONS]
# As in the webdataset package: hidden files, names without a dot, and __meta__.
_NO_RECORD = re.compile(r"(^|/)(\.[^/]*|[^./]*)$|^(\./)?__[^/]*__(/|$)")
_PATH_MARK = b"\0path:"  # No image file starts so.


class Columns(NamedTuple):
    """The record fields that the flags name. Empty means the format's conventional field."""

    image: str
    label: str


class Format(abc.ABC):
    name: ClassVar[str]

    def __init__(self, columns: Columns) -> None:
        self.columns, self.fields_used = columns, dict[str, str]()
        self.problems: list[str] = []  # One for each record that has no single class.

    @abc.abstractmethod
    def records(self, path: Path) -> Iterator[tuple[str, int, int]]:
        """Yield each record's class name or "", and two numbers by which `read` finds its image."""

    def row_splits(self, path: Path) -> list[str]:
        """Return each record's split, or nothing if the shard declares none."""
        return []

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
                self.fields_used[role] = name if name in fields else by_lower_case[name.lower()]
                return self.fields_used[role]
        raise UserError(
            f"{where} has no {given or role}. Its fields are {listed(list(fields), 20)}. Name "
            f"the right one with --{role}_column."
        )

    def class_name(self, label: Any, where: Any, names: Sequence[str] = ()) -> str:
        """Return the class for a label, which may index `names`, or "" if there is not just one."""
        if isinstance(label, float):
            if not (label.is_integer() or math.isnan(label)):
                raise UserError(f"{where} has no class: its label is {label!r}.")
            label = int(label) if label.is_integer() else None
        is_nested = not isinstance(label, int | str | bytes)
        try:
            cell = json.dumps(label, default=_text) if is_nested else _text(label)
            if (name := class_of(cell, is_nested, names)) not in ("", "-1"):
                return name
            self.problems.append(f"{where} has no class: its label is {label!r}.")
        except ValueError as error:
            if names and not is_nested:
                raise UserError(f"{where} has the label {label!r}, which {error}.") from None
            self.problems.append(f"{where} has no class: its label {error}.")
        return ""


def _text(value: Any) -> str:
    return (
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    ).strip()


class WebDataset(Format):
    """A record is a run of adjacent tar members named KEY.FIELD. Both names may hold dots."""

    name = "WebDataset"

    def records(self, path: Path) -> Iterator[tuple[str, int, int]]:
        try:
            with tarfile.open(path, "r:") as archive:
                files = (x for x in archive if x.isfile() and not _NO_RECORD.search(x.name))
                for _, run in itertools.groupby(files, lambda x: _up_to_first_dot(x.name)):
                    for key, members in self._by_key(list(run)).items():
                        # A lone file such as README.md is no record.
                        if len(members) > 1 or min(members).lower() in ("cls", *_IMAGE_FIELDS):
                            yield self._record(archive, members, f"The record {key} of {path}")
                _check_end(path, archive.offset)
        except tarfile.TarError as error:
            raise UserError(
                f"{path} is damaged, or compressed ({error}). A shard must be a plain tar archive."
            ) from None

    def _by_key(self, run: list[tarfile.TarInfo]) -> dict[str, dict[str, tarfile.TarInfo]]:
        """Group members whose names agree up to the first dot, by key and then by field."""
        is_dotted = "." in self.columns.image
        keys = set() if is_dotted else _keys([x.name for x in run])
        records = defaultdict[str, dict](dict)
        for member in run:
            name = member.name
            key = next((x for x in _stems(name) if x in keys), _up_to_first_dot(name))
            records[key][name[len(key) + 1 :]] = member
        return records

    def _record(self, archive: Any, members: dict, where: str) -> tuple[str, int, int]:
        image = members[self.field("image", _IMAGE_FIELDS, members, where)]
        fields = dict(members)
        if "json" in members and (self.columns.label or "cls") not in members:
            try:
                fields = {**json.load(archive.extractfile(members["json"])), **members}
            except (ValueError, TypeError, RecursionError) as error:
                raise UserError(f"{where} has no JSON object in its .json: {error}.") from None
        label = fields[self.field("label", _LABELS, fields, where)]
        if isinstance(label, tarfile.TarInfo):
            label = archive.extractfile(label).read()
        return self.class_name(label, where), image.offset_data, image.size


def _stems(name: str) -> list[str]:
    """Return what precedes each dot in the last segment of `name`, longest first."""
    return [name[: x.start()] for x in re.finditer(r"\.(?=[^/]*$)", name)][::-1]


def _up_to_first_dot(name: str) -> str:
    return _stems(name)[-1]


def _keys(names: list[str]) -> set[str]:
    """Return the stems of the images that start records: 1.a.jpg does, but not 1.a.seg.png."""
    images, others = set(), defaultdict[str, set](set)
    for stem, _, field in (x.rpartition(".") for x in names):
        if field.lower() in _IMAGE_FIELDS:
            images.add(stem)
        else:
            others[stem].add(field)
    keys = {
        stem
        for stem in images
        if all(others[stem] and others[stem] == others[x] for x in _stems(stem) if x in images)
    }
    return keys if any(others[x] for x in keys) else set()


def _check_end(path: Path, offset: int) -> None:
    """Check that only zeros remain, as `tarfile` mistakes a damaged header for the end."""
    with path.open("rb") as file:
        file.seek(offset)
        rest = iter(lambda: file.read(2**20), b"")
        if path.stat().st_size < offset + tarfile.BLOCKSIZE or any(x.strip(b"\0") for x in rest):
            raise tarfile.ReadError(f"it is unreadable from byte {offset:,}")


class TFRecords(Format):
    """Records are `tf.train.Example`s, as written by ImageNet's scripts and TensorFlow Datasets."""

    name = "TFRecord"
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
        name = self.class_name(fields[self.field("label", self._NAMES, fields, where)], where)
        number = None if self.columns.label else fields.get("image/class/label")
        if name and self._numbers.setdefault(name, number) != number:  # ImageNet has two cranes.
            raise UserError(
                f"{where} names the classes {self._numbers[name]} and {number} both {name!r}. "
                "Give --label_column=image/class/label."
            )
        return name, image


class Parquet(Format):
    """Parquet is read by row group, so a group's images go to a temporary file at first use."""

    name = "Parquet"

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._scratch, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._scratch.close)
        self._offsets: dict[tuple[Path, int], np.ndarray] = {}
        self._damage: dict[tuple[Path, int], str] = defaultdict(lambda: "it ends early")

    def records(self, path: Path) -> Iterator[tuple[str, int, int]]:
        try:
            with parquet.ParquetFile(path) as file:
                self._image_column(file, path)
                column = self.field("label", _LABELS, file.schema_arrow.names, path)
                declared = hugging_face.in_parquet(file.schema_arrow.metadata)
                names = (declared or hugging_face.beside(path)).get(column, ())
                numbers = itertools.count(1)
                for group in range(file.num_row_groups):
                    labels = file.read_row_group(group, [column])[column].to_pylist()
                    for row, label in enumerate(labels):
                        where = f"Row {next(numbers):,} of {path}"
                        yield self.class_name(label, where, names), group, row
        except UserError:
            raise
        except (ValueError, OSError, RecursionError) as error:
            raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None

    def row_splits(self, path: Path) -> list[str]:
        def column(name: str) -> list[str]:
            return ["" if x is None else str(x) for x in file.read([name])[name].to_pylist()]

        # `records` reports a damaged file.
        with contextlib.suppress(ValueError, OSError), parquet.ParquetFile(path) as file:
            names = [x for x in file.schema_arrow.names if x != self.columns.label]
            return (split_column.of_files(path, names, column) or ("", []))[1]
        return []

    def _image_column(self, file: Any, path: Path) -> str:
        usual = ("image", "img", "jpg", "png", "image_path", "file_name", "path")
        column = self.field("image", usual, file.schema_arrow.names, path)
        kind = str(file.schema_arrow.field(column).type)
        if not re.search(r"^\w*(binary|string)|^struct<.*\b(bytes|path): ", kind):
            raise UserError(f"The column {column} of {path} must hold images or paths, not {kind}.")
        return column

    def read(self, path: Path, group: int, row: int, /) -> bytes:
        with self._lock:
            if (path, group) not in self._offsets:
                self._offsets[path, group] = self._unpack(path, group)
            if len(span := self._offsets[path, group][row : row + 2].tolist()) < 2:
                raise OSError(f"its row group is damaged: {self._damage[path, group]}")
            self._scratch.seek(span[0])
            content = self._scratch.read(span[1] - span[0])
        if not content.startswith(_PATH_MARK):
            return content
        # A relative path starts at the file's folder, or at the root of its repository.
        name = content.removeprefix(_PATH_MARK).decode()
        files = (folder / name.replace("\\", "/") for folder in path.absolute().parents[:3])
        if not (file := next((x for x in files if x.is_file()), None)):
            raise OSError(f"it holds only the path {name}, and there is no such file")
        return file.read_bytes()

    def _unpack(self, path: Path, group: int) -> np.ndarray:
        """Unpack a row group as far as it is readable, and return the offsets between images."""
        offsets = [self._scratch.seek(0, os.SEEK_END)]
        try:
            with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                for batch in file.iter_batches(32, [group], [self._image_column(file, path)]):
                    for cell in batch.column(0).to_pylist():
                        if isinstance(cell, dict):
                            cell = cell.get("bytes") or cell.get("path")
                        self._append(_PATH_MARK + cell.encode() if isinstance(cell, str) else cell)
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


def embeds_files(path: Path) -> bool:
    """Return whether a Parquet file is a shard rather than a table. An unreadable one may be."""
    with contextlib.suppress(UserError, ValueError, OSError):
        return any(re.search(r"binary|\bbytes: ", str(x)) for x in parquet.read_schema(path).types)
    return True


_FORMATS: dict[str, type[Format]] = {
    r"\.(tar|tar\.gz|tgz)$": WebDataset,
    r"(\.tfrec(ords?)?|-\d+-of-\d+)(\.gz)?$": TFRecords,
    r"\.(parquet|pq)$": Parquet,
}


def format_of(name: str) -> type[Format] | None:
    return next((x for end, x in _FORMATS.items() if re.search(end, name, re.IGNORECASE)), None)

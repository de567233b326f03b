"""COCO files and their images, under the names and folders that labelling tools give them."""

import contextlib
import json
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from hornwork.core.errors import BadFile, UserError
from hornwork.data import folders, splits
from hornwork.data.images import decoding
from hornwork.data.images.annotated import IMAGE_FOLDERS
from hornwork.data.tables.table_files import read_text

_MALFORMED = (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError)


class Photo(NamedTuple):
    id: int | str
    key: str  # The same wherever the folder is moved to.
    path: Path
    size: tuple[int, int] | None  # The width and height in its record.

    def decode(self, white_level: int) -> np.ndarray:
        pixels = decoding.decode(self.path, white_level)
        if self.size and self.size != (own := pixels.shape[1::-1]):
            raise BadFile(
                f"{self.path} is {own[0]}×{own[1]} upright, but its record says "
                f"{self.size[0]}×{self.size[1]}."
            )
        return pixels


def json_files(root: Path) -> list[Path]:
    """Those in the folder and in its annotations, or else those in the folders of its parts."""

    def inside(places: list[Path]) -> list[Path]:
        return [x for each in places for x in folders.children(each) if x.suffix.lower() == ".json"]

    parts = [x for x in folders.children(root) if x.is_dir() and splits.part_of(f"{x.name}/")]
    return inside([*filter(None, [root, folders.subfolder(root, ("annotations",))])]) or inside(
        parts
    )


def find(data: str, challenge: str) -> splits.Splits[Path]:
    """A file on its own is all training data. COCO's own folder has files for each `challenge`."""
    if Path(data).is_file():
        return splits.Splits(Path(data), None)
    root = folders.existing_folder(data)
    files = json_files(root)
    files = [x for x in files if challenge in x.name.lower()] or files
    refusal = UserError(
        f"{root} needs one COCO file, or one named train and one named val. It has "
        f"{', '.join(x.name for x in files) or 'none'}."
    )

    def named(words: Collection[str]) -> Path | None:
        found = [x for x in files if set(splits.words_of(str(x.relative_to(root)))) & set(words)]
        if len(found) > 1:
            raise refusal
        return found[0] if found else None

    parts = splits.find(named, whole=files[0] if len(files) == 1 else None)
    if parts.training == parts.validation:
        raise refusal
    return parts


@contextlib.contextmanager
def content_of(path: Path, kind: str) -> Iterator[Any]:
    """A JSON file's content. An error in this block is the file's fault."""
    try:
        yield json.loads(read_text(path))
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{path} is not a {kind} file: {error} is missing.") from None
    except _MALFORMED as error:
        raise UserError(f"{path} is not a {kind} file: {error}.") from None


def id_of(value: Any) -> str:
    """Tools write an id as 7, 7.0 or "7", even within one file."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def photos(records: list[dict], path: Path) -> dict[str, Photo]:
    """By `id_of` their ids."""
    if not records:
        raise ValueError("it lists no image")
    keys = [x["file_name"].replace("\\", "/") for x in records]
    (folder, keys), found = _image_folder(path, keys), {}
    for record, key in zip(records, keys, strict=True):
        if id_of(record["id"]) in found:
            raise ValueError(f"two images have the id {record['id']!r}")
        has_size = record.get("width") and record.get("height")
        size = (int(record["width"]), int(record["height"])) if has_size else None
        found[id_of(record["id"])] = Photo(record["id"], key, _spelling_on_disk(folder, key), size)
    return found


def _spelling_on_disk(folder: Path, key: str) -> Path:
    decomposed = folder / unicodedata.normalize("NFD", key)  # As macOS names files.
    return decomposed if not key.isascii() and decomposed.exists() else folder / key


def _image_folder(path: Path, keys: list[str]) -> tuple[Path, list[str]]:
    """And the keys in it, which lack any folders of the machine that they were labelled on."""
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    split = path.stem.lower().rpartition("_")[2]
    names = next((x for x in (splits.TRAIN, splits.VALIDATION) if split in x), (split,))
    pictures = next(filter(None, (folders.subfolder(root, (x,)) for x in IMAGE_FOLDERS)), None)
    own = folders.subfolder(root, names)
    inner = (
        own and folders.subfolder(own, ("images",)),
        pictures and folders.subfolder(pictures, names),
    )
    for spellings in (keys, [PurePosixPath(key).name for key in keys]):
        for folder in filter(None, [own, *inner, pictures, root]):
            is_clear = spellings is keys or len(set(spellings)) == len(set(keys))
            if is_clear and any(_spelling_on_disk(folder, key).is_file() for key in spellings):
                return folder, spellings
    raise UserError(
        f"{path} names {keys[0]}, which is not in {root} or its {split} or images folder."
    )

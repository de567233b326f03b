"""COCO files and their images, under the names and folders that labeling tools give them."""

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
    key: str  # Stays the same if the folder is moved.
    path: Path
    size: tuple[int, int] | None  # The width and height that the COCO file states.

    def decode(self, white_level: int) -> np.ndarray:
        pixels = decoding.decode(self.path, white_level)
        if self.size and self.size != (actual := pixels.shape[1::-1]):
            raise BadFile(
                f"{self.path} is {actual[0]}×{actual[1]} upright, but its record says "
                f"{self.size[0]}×{self.size[1]}."
            )
        return pixels


def json_files(root: Path) -> list[Path]:
    """Return the JSON files in `root` and its annotations folder, or else in its split folders."""

    def inside(places: list[Path]) -> list[Path]:
        return [x for each in places for x in folders.children(each) if x.suffix.lower() == ".json"]

    top = [*filter(None, [root, folders.subfolder(root, ("annotations",))])]
    split_dirs = [x for x in folders.children(root) if x.is_dir() and splits.split_of(f"{x.name}/")]
    return inside(top) or inside(split_dirs)


def find(data: str, challenge: str) -> splits.Splits[Path]:
    """Find each split's COCO file, preferring names with `challenge`. A lone file trains."""
    if Path(data).is_file():
        return splits.Splits(Path(data), None)
    root = folders.existing_folder(data)
    files = json_files(root)
    files = [x for x in files if challenge in x.name.lower()] or files
    error = UserError(
        f"{root} needs one COCO file, or one named train and one named val. It has "
        f"{', '.join(x.name for x in files) or 'none'}."
    )

    def named(words: Collection[str]) -> Path | None:
        matches = [x for x in files if set(splits.words_of(str(x.relative_to(root)))) & set(words)]
        if len(matches) > 1:
            raise error
        return matches[0] if matches else None

    split_files = splits.find(named, whole=files[0] if len(files) == 1 else None)
    if split_files.training == split_files.validation:
        raise error
    return split_files


@contextlib.contextmanager
def content_of(path: Path, kind: str) -> Iterator[Any]:
    """Yield a JSON file's content, and report errors raised in the block as a malformed file."""
    try:
        yield json.loads(read_text(path))
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{path} is not a {kind} file: {error} is missing.") from None
    except _MALFORMED as error:
        raise UserError(f"{path} is not a {kind} file: {error}.") from None


def id_of(value: Any) -> str:
    """Normalize an id, which tools write as 7, 7.0 or "7", even within one file."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def photos(records: list[dict], path: Path) -> dict[str, Photo]:
    """Return the images of a COCO file, keyed by `id_of` their ids."""
    if not records:
        raise ValueError("it lists no image")
    keys = [x["file_name"].replace("\\", "/") for x in records]
    (folder, keys), by_id = _image_folder(path, keys), {}
    for record, key in zip(records, keys, strict=True):
        if id_of(record["id"]) in by_id:
            raise ValueError(f"two images have the id {record['id']!r}")
        has_size = record.get("width") and record.get("height")
        size = (int(record["width"]), int(record["height"])) if has_size else None
        by_id[id_of(record["id"])] = Photo(record["id"], key, _spelling_on_disk(folder, key), size)
    return by_id


def _spelling_on_disk(folder: Path, key: str) -> Path:
    decomposed = folder / unicodedata.normalize("NFD", key)  # As macOS names files.
    return decomposed if not key.isascii() and decomposed.exists() else folder / key


def _image_folder(path: Path, keys: list[str]) -> tuple[Path, list[str]]:
    """Return the image folder and the keys in it, without the labeling machine's folders."""
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    split = path.stem.lower().rpartition("_")[2]
    names = next((x for x in (splits.TRAIN, splits.VALIDATION) if split in x), (split,))
    image_dir = next(filter(None, (folders.subfolder(root, (x,)) for x in IMAGE_FOLDERS)), None)
    split_dir = folders.subfolder(root, names)
    nested = (
        split_dir and folders.subfolder(split_dir, ("images",)),
        image_dir and folders.subfolder(image_dir, names),
    )
    for spellings in (keys, [PurePosixPath(key).name for key in keys]):
        for folder in filter(None, [split_dir, *nested, image_dir, root]):
            is_unambiguous = spellings is keys or len(set(spellings)) == len(set(keys))
            if is_unambiguous and any(
                _spelling_on_disk(folder, key).is_file() for key in spellings
            ):
                return folder, spellings
    raise UserError(
        f"{path} names {keys[0]}, which is not in {root} or its {split} or images folder."
    )

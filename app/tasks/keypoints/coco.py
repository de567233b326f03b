"""COCO keypoint files, and where their images are."""

import json
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from hornwork.core.errors import BadFile, UserError
from hornwork.data import folders, splits
from hornwork.data.images import decoding
from hornwork.data.tables.table_files import read_text


class Photo(NamedTuple):
    id: int | str
    key: str  # The same wherever the folder is moved to.
    path: Path
    size: tuple[int, int] | None  # The width and height in its record.

    def decode(self) -> np.ndarray:
        pixels = decoding.decode(self.path)
        if self.size and self.size != (own := pixels.shape[1::-1]):
            raise BadFile(
                f"{self.path} is {own[0]}×{own[1]} upright, but its record says "
                f"{self.size[0]}×{self.size[1]}."
            )
        return pixels


class Category(TypedDict):
    keypoint_names: list[str]
    skeleton: list[list[int]]  # Pairs of keypoints, counted from 0.
    category_id: int | str


class Instance(NamedTuple):
    photo: Photo
    box: np.ndarray  # x, y, width and height.
    keypoints: np.ndarray  # (joints, 3): x, y, and 0 if unlabelled, 1 if hidden or 2 if visible.
    area: float
    is_crowd: bool
    category: Category

    @property
    def key(self) -> str:
        return self.photo.key

    @property
    def is_labelled(self) -> bool:
        return not self.is_crowd and bool(self.keypoints[:, 2].any())


def _find(data: str) -> splits.Splits[Path]:
    """A file on its own is all training data."""
    if Path(data).is_file():
        return splits.Splits(Path(data), None)
    root = folders.existing_folder(data)
    searched = filter(None, [root, folders.subfolder(root, ("annotations",))])
    files = [x for each in searched for x in folders.children(each) if x.suffix.lower() == ".json"]
    # COCO's own folder also has the files of its other challenges.
    files = [x for x in files if "keypoints" in x.name.lower()] or files
    refusal = UserError(
        f"{root} needs one COCO keypoint file, or one named train and one named val. It has "
        f"{', '.join(x.name for x in files) or 'none'}."
    )

    def named(words: Collection[str]) -> Path | None:
        found = [x for x in files if set(re.findall("[a-z]+", x.stem.lower())) & set(words)]
        if len(found) > 1:
            raise refusal
        return found[0] if found else None

    parts = splits.find(named, whole=files[0] if len(files) == 1 else None)
    if parts.training == parts.validation:
        raise refusal
    return parts


def read(path: Path) -> list[Instance]:
    try:
        content = json.loads(read_text(path))
        category = _category(content["categories"])
        photos = _photos(content["images"], path)
        known = {x["id"] for x in content["categories"]}
        instances = []
        for number, record in enumerate(content["annotations"], 1):
            if (kind := record.get("category_id", category["category_id"])) not in known:
                raise ValueError(f"annotation {number} has the unknown category_id {kind!r}")
            if kind == category["category_id"]:
                instances.append(_instance(record, number, photos, category))
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{path} is not a COCO keypoint file: {error} is missing.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is not a COCO keypoint file: {error}.") from None
    return instances


LAYOUT = splits.Layout(_find, read)


def _category(categories: list[dict]) -> Category:
    posed = [x for x in categories if x.get("keypoints")]
    if len(posed) != 1:
        raise ValueError(f"{len(posed)} categories have keypoints, and exactly one must")
    names, links = posed[0]["keypoints"], posed[0].get("skeleton") or []
    if not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
        raise ValueError("each keypoint needs a name of its own")
    skeleton = np.array(links, int).reshape(-1, 2)
    skeleton -= min(skeleton.min(initial=1), 1)  # COCO counts from 1, and some tools from 0.
    if skeleton.max(initial=0) >= len(names):
        raise ValueError("the skeleton links a keypoint that does not exist")
    return Category(keypoint_names=names, skeleton=skeleton.tolist(), category_id=posed[0]["id"])


def _photos(records: list[dict], path: Path) -> dict[Any, Photo]:
    if not records:
        raise ValueError("it lists no image")
    keys = [x["file_name"].replace("\\", "/") for x in records]
    folder, photos = _image_folder(path, keys), {}
    for record, key in zip(records, keys, strict=True):
        if record["id"] in photos:
            raise ValueError(f"two images have the id {record['id']!r}")
        has_size = record.get("width") and record.get("height")
        size = (int(record["width"]), int(record["height"])) if has_size else None
        photos[record["id"]] = Photo(record["id"], key, _spelling_on_disk(folder, key), size)
    return photos


def _spelling_on_disk(folder: Path, key: str) -> Path:
    decomposed = folder / unicodedata.normalize("NFD", key)  # As macOS names files.
    return decomposed if not key.isascii() and decomposed.exists() else folder / key


def _image_folder(path: Path, keys: list[str]) -> Path:
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    split = path.stem.lower().rpartition("_")[2]
    names = next((x for x in (splits.TRAIN, splits.VALIDATION) if split in x), (split,))
    pictures = folders.subfolder(root, ("images",))
    own = folders.subfolder(root, names)
    inner = (
        own and folders.subfolder(own, ("images",)),
        pictures and folders.subfolder(pictures, names),
    )
    for folder in filter(None, [own, *inner, pictures, root]):
        if any(_spelling_on_disk(folder, key).is_file() for key in keys):
            return folder
    raise UserError(
        f"{path} names {keys[0]}, which is not in {root} or its {split} or images folder."
    )


def _instance(record: dict, number: int, photos: dict[Any, Photo], category: Category) -> Instance:
    joints = len(category["keypoint_names"])
    name = f"annotation {number}" + (f" (id {record['id']})" if "id" in record else "")
    if record["image_id"] not in photos:
        raise ValueError(f"{name} has the unknown image_id {record['image_id']!r}")
    try:
        box = np.array(record["bbox"], float)
        keypoints = np.array(record.get("keypoints") or [0, 0, 0] * joints, float)
        area, is_crowd = float(record.get("area") or 0), bool(int(record.get("iscrowd") or 0))
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{name} has a value that is not a number ({error})") from None
    if keypoints.size != 3 * joints:
        raise ValueError(f"{name} has {keypoints.size} keypoint values, and not {3 * joints}")
    keypoints = keypoints.reshape(joints, 3)
    keypoints[keypoints[:, 2] == 0] = 0
    if not np.isin(keypoints[:, 2], (0, 1, 2)).all() or not np.isfinite(keypoints).all():
        raise ValueError(f"{name} needs x, y and a visibility of 0, 1 or 2 for each keypoint")
    if box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() < 0 or not box[2:].any():
        raise ValueError(f"{name} needs a bbox of x, y, width and height, not {record['bbox']}")
    if not 0 <= area < np.inf:
        raise ValueError(f"{name} has the area {area}")
    photo, area = photos[record["image_id"]], area or box[2] * box[3]
    return Instance(photo, box, keypoints, area, is_crowd, category)

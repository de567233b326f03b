"""COCO files, under the names and in the folders that labeling tools give them."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.formats import pairing, record
from hornwork.data.formats.record import Category, LabeledDataset, LabeledImage, Shape, id_of
from hornwork.data.text.text_files import read_text


def json_files(root: Path) -> list[Path]:
    """Return the JSON files in `root` and its annotations folder, or else in its split folders.

    Files that start as COCO come before any others.
    """
    top = [*filter(None, [root, folders.subfolder(root, ("annotations",))])]
    split_dirs = [x for x in folders.subfolders(root) if splits.split_of(f"{x.name}/")]
    outer, inner = (
        pairing.ending_in(".json")([x for folder in places for x in folders.children(folder)])
        for places in (top, split_dirs)
    )
    return [*filter(starts_as_coco, outer)] or [*filter(starts_as_coco, inner)] or outer or inner


def starts_as_coco(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb'"(images|annotations|supercategory)"\s*:', file.read(2**16)))


def dataset(data: Path, challenge: str) -> LabeledDataset:
    """Find each split's COCO file, preferring names with `challenge`. A lone file trains."""
    files = [data] if data.is_file() else json_files(data)
    files = [x for x in files if challenge in x.name.lower()] or files
    error = UserError(
        f"{data} needs one COCO file, or one named train and one named val. It has "
        f"{', '.join(x.name for x in files)}."
    )

    def named(words: Collection[str]) -> Path | None:
        matches = [x for x in files if set(splits.words_of(str(x.relative_to(data)))) & set(words)]
        if len(matches) > 1:
            raise error
        return matches[0] if matches else None

    split_files = splits.find(named, whole=files[0] if len(files) == 1 else None)
    if split_files.training == split_files.validation:
        raise error
    return LabeledDataset("COCO", split_files, read)


def read(path: Path) -> list[LabeledImage]:
    with record.parsing(path, "COCO"):
        if not isinstance(content := json.loads(read_text(path)), dict):
            raise ValueError("it is a list. Export the labels as COCO, and not as plain JSON")
        images, annotations = content["images"], content["annotations"]
        categories = _categories(content["categories"], annotations)
        shapes: dict[str, list[Shape]] = {id_of(x["id"]): [] for x in images}
        if not images or len(shapes) < len(images):
            raise ValueError("it must list its images, each with an id of its own")
        only_id = next(iter(categories)) if len(categories) == 1 else None
        for number, annotation in enumerate(annotations, 1):
            name = f"annotation {number}" + f" (id {annotation.get('id')})" * ("id" in annotation)
            image, category = annotation["image_id"], annotation.get("category_id", only_id)
            if id_of(image) not in shapes:
                raise ValueError(f"{name} has the unknown image_id {image!r}")
            if id_of(category) not in categories:
                raise ValueError(f"{name} has the unknown category_id {category!r}")
            shape = _shape(annotation, categories[id_of(category)], f"{path}, {name}")
            shapes[id_of(image)].append(shape)
        declared, files = list(categories.values()), locate(path, [x["file_name"] for x in images])
        sizes = (record.stated_size(x.get("width"), x.get("height")) for x in images)
        return [
            LabeledImage(key, file, path, x["id"], shapes[id_of(x["id"])], declared, size)
            for x, (key, file), size in zip(images, files, sizes, strict=True)
        ]


def _categories(listed: list[dict], annotations: list[dict]) -> dict[str, Category]:
    """Return the categories in the order of their ids, without Roboflow's one for the project."""
    used = {id_of(x.get("category_id")) for x in annotations}
    parents = {x.get("supercategory") for x in listed if id_of(x["id"]) in used} - {None}
    kept = {
        id_of(x["id"]): x for x in listed if id_of(x["id"]) in used or x.get("name") not in parents
    }
    return {key: _category(kept[key]) for key in sorted(kept, key=lambda x: (len(x), x))}


def _category(listed: dict) -> Category:
    names = tuple(map(record.name_of, listed.get("keypoints") or ()))
    links = np.array((names and listed.get("skeleton")) or [], int).reshape(-1, 2)
    links -= min(links.min(initial=1), 1)  # COCO counts from 1, and some tools from 0.
    if links.max(initial=-1) >= len(names):
        raise ValueError("the skeleton links a keypoint that does not exist")
    name = record.name_of(listed.get("name", listed["id"]))
    return Category(name, listed["id"], names, tuple(map(tuple, links.tolist())))


def _shape(annotation: dict, category: Category, where: str) -> Shape:
    count = 3 * len(category.keypoint_names)
    try:
        box = np.array(annotation.get("bbox") or [0] * 4, float)
        keypoints = np.array((count and annotation.get("keypoints")) or [0] * count, float)
        area, is_crowd = float(annotation.get("area") or 0), int(annotation.get("iscrowd") or 0)
        regions = _regions(annotation.get("segmentation"))
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"{where} has a value that is not a number ({error}).") from None
    if keypoints.size != count:
        raise UserError(f"{where} has {keypoints.size} keypoint values instead of {count}.")
    if box.shape != (4,):
        raise UserError(f"{where} needs a bbox of x, y, width and height, not {box.tolist()}.")
    parts = regions, box if box.any() else None, keypoints.reshape(-1, 3)
    return Shape(category, where, *parts, area, bool(is_crowd))


def _regions(segmentation: Any) -> list:
    if isinstance(segmentation, dict):
        return [{"size": segmentation["size"], "counts": segmentation["counts"]}]
    outlines = segmentation or [[]]
    polygons = map(record.points_of, outlines if isinstance(outlines[0], list) else [outlines])
    return [x for x in polygons if len(x) > 2]


def locate(path: Path, names: Sequence[str], split: str = "") -> list[tuple[str, Path]]:
    """Return the key and file of each image that the annotation file `path` names.

    The folders of the machine that did the labeling are dropped from the names if need be.
    """
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    keys, places = [x.replace("\\", "/") for x in names], _image_folders(root, split or path.stem)
    bare = [PurePosixPath(key).name for key in keys]
    for spellings in [keys, *[bare] * (len(set(bare)) == len(set(keys)))]:
        for folder in places:
            if any(_spelling_on_disk(folder, key).is_file() for key in spellings):
                return [(key, _spelling_on_disk(folder, key)) for key in spellings]
    raise UserError(
        f"{path} names {keys[0]}, which is not in {root}, its images folder or the split's folder."
    )


def _image_folders(root: Path, name: str) -> list[Path]:
    """Return the folders that may hold the images of the split `name`, the likeliest first."""
    last_word, role = name.lower().rpartition("_")[2], splits.role_of(name)

    def of_split(folder: Path) -> list[Path]:
        inner, exact = folders.subfolders(folder), (name.lower(), last_word)
        alike = [x for x in inner if splits.roles_among([x.name]).get(x.name) == role]
        return [x for x in inner if x.name.lower() in exact] + alike

    places = [y for x in of_split(root) for y in (x, folders.subfolder(x, ("images",))) if y]
    if image_dir := pairing.first_folder(root, pairing.IMAGE_FOLDERS):
        places += [*of_split(image_dir), image_dir]
    return [*places, root]


def _spelling_on_disk(folder: Path, key: str) -> Path:
    decomposed = folder / unicodedata.normalize("NFD", key)  # As macOS names files.
    if not key.isascii() and decomposed.exists():
        return decomposed
    frames = (folder / f"{key}.{x}" for x in ("PNG", "png", "jpg") if "." not in key)
    return next(filter(Path.is_file, frames), folder / key)  # CVAT omits a frame's extension.

"""YOLO's files: one text file for each image, with coordinates as fractions of its sides."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.formats import class_lists, pairing, record
from hornwork.data.formats.file_index import normalized, tails
from hornwork.data.formats.record import Category, LabeledDataset, LabeledImage, Shape
from hornwork.data.images.layouts import IMAGES
from hornwork.data.text.text_files import lines_of, numbered_lines, read_text

_FILES = pairing.Annotations(
    ("labels",), "label file", pairing.ending_in(".txt"), may_lie_beside=True, if_none="keep"
)
YAML = (".yaml", ".yml")
_MAX_UNNAMED_CLASSES = 255


def dataset(data: Path) -> LabeledDataset:
    """Read a folder or its YAML file. The splits that the file declares precede folder names."""
    root = data.parent if data.is_file() else data
    path, settings = _settings([data] if data.is_file() else folders.children(root))
    home = Path(os.path.normpath(root / str(settings.get("path", ""))))
    if data.is_file() and home.is_dir() and not any(folders.holding(root, IMAGES)):
        root = home  # The file is kept apart from its dataset.
    declared = _declared_splits(root, path, settings)
    if not settings and splits.split_of(f"{root.name}/"):  # One split of a larger dataset.
        path, settings = _settings(folders.children(root.parent))
    categories, columns = _categories(root, path, settings)

    def parse(image: LabeledImage) -> LabeledImage:
        lines = numbered_lines(image.annotation, "") if image.annotation.is_file() else ()
        where = f"{image.annotation}, line "
        shapes = [_shape(line, f"{where}{n}", categories, columns) for n, line in lines]
        return dataclasses.replace(image, shapes=shapes, categories=categories, is_normalized=True)

    if declared.training:
        return pairing.parsed(LabeledDataset("YOLO", declared, lambda x: _pairs(root, x)), parse)
    has_annotations = any(root.glob("annotations/**/*.txt"))  # As supervision may name the folder.
    files = _FILES._replace(folders=("labels", "annotations")) if has_annotations else _FILES
    return pairing.parsed(files.dataset("YOLO", root), parse)


def _settings(files: Sequence[Path]) -> tuple[Path, dict]:
    """Return the dataset's YAML file and content. Class names such as "no" or 010 stay strings."""
    for path in pairing.ending_in(*YAML)(list(files)):
        try:
            content = yaml.load(read_text(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError):
            raise UserError(f"{path} must be valid YAML, and have `names`.") from None
        if isinstance(content, dict) and content.keys() & {"names", "kpt_shape"}:
            return path, content
    return Path(), {}


def _under(root: Path, name: str) -> Path | None:
    """Find a path in `root`, dropping the leading folders of the machine that wrote it."""
    for tail in tails(name):
        if (root / tail).exists():
            return root / tail
        split, _, rest = tail.lower().partition("/")
        if split in splits.SPLIT_NAMES and rest == "images":  # The bare folder has all splits.
            break
    return None


def _declared_splits(root: Path, path: Path, settings: dict) -> splits.Splits[list[Path]]:
    """Return each split's image folders and lists of images."""
    by_split: dict[str, list[Path]] = {"train": [], "val": []}
    for key, value in settings.items():
        if (places := by_split.get(splits.SPLIT_NAMES.get(key.lower(), ""))) is None:
            continue
        for name in map(str, filter(None, value if isinstance(value, list) else [value])):
            if place := _under(root, f"{settings.get('path', '')}/{name}"):
                places.append(place)
            else:
                logger.info(f"Not using {name}, which {path} names: it is not in {root}.")
    training, validation = by_split.values()
    if not validation and (by_name := _FILES.find(root)).validation and by_name.training:
        if training == [by_name.training[0]]:
            validation = [by_name.validation[0]]
    elif validation and set(validation) <= set(training):
        logger.info(f"Holding out validation images, since {path} validates on training images.")
        validation = []
    return splits.Splits(training or None, validation or None)


def _pairs(root: Path, places: Sequence[Path]) -> list[LabeledImage]:
    """Pair each image with the label file at its own path, with `labels` in place of `images`."""
    found: dict[str, LabeledImage] = {}
    for image in dict.fromkeys(x for place in places for x in _images_in(root, place)):
        stem = f"/{image.relative_to(root).with_suffix('').as_posix()}"
        above, is_nested, below = stem.rpartition("/images/")
        label = root / f"{above}/labels/{below}.txt".lstrip("/")
        label = label if is_nested and label.exists() else image.with_suffix(".txt")
        split, _, rest = (key := normalized(below.lstrip("/"))).partition("/")
        key = rest if split in splits.TRAIN + splits.VALIDATION and rest else key
        key = stem if key in found else key
        found[key] = LabeledImage(key, image, label, len(found) + 1)
    if not found:
        raise UserError(f"{places[0]} holds no images.")
    bare = [x.image for x in found.values() if not x.annotation.exists()]
    if len(bare) == len(found):
        raise UserError(
            f"No image of {places[0]} has a label file, as labels/NAME.txt for images/NAME.jpg."
        )
    if bare:
        logger.info(
            f"Using as background {len(bare):,} image(s) with no labels, such as {bare[0]}."
        )
    return list(found.values())


def _images_in(root: Path, place: Path) -> list[Path]:
    if place.is_dir():
        files = filter(IMAGES.holds, folders.files_under(place))
        return sorted(files, key=lambda x: normalized(x.with_suffix("").as_posix()))
    images = {x: _under(place.parent, x) or _under(root, x) for x in lines_of(place, "")}
    if missing := [name for name, image in images.items() if not image]:
        raise UserError(f"{place} names {missing[0]!r}, which is not in {root}.")
    return list(filter(None, images.values()))


def _categories(root: Path, path: Path, settings: dict) -> tuple[list[Category], int]:
    """Return the classes, and the number of values per keypoint, which is 0 without keypoints."""
    names = settings.get("names")
    if names and isinstance(names, str):
        if not (listing := _under(root, names)) or not listing.is_file():
            raise UserError(f"In {path}, `names` must be a list, as in [cat, dog], or a file.")
        names = class_lists.read_names(listing)
    elif not names and (listing := class_lists.file_in(root, ("classes.txt", "obj.names"))):
        names = class_lists.read_names(listing)
    with record.parsing(path, "YOLO dataset"):
        if isinstance(names, dict) and set(names) != set(map(str, range(len(names)))):
            raise ValueError("its `names` must be numbered consecutively from 0")
        names = [names[str(n)] for n in range(len(names))] if isinstance(names, dict) else names
        count, columns = map(int, settings.get("kpt_shape", (0, 0)))
        categories = [
            Category(record.name_of(name), n, _keypoint_names(settings, n, name, count))
            for n, name in enumerate(names or ["0"] * bool(count))
        ]
        if count and (
            columns not in (2, 3) or {len(x.keypoint_names) for x in categories} != {count}
        ):
            raise ValueError(
                "it needs `kpt_shape: [keypoints, 2 or 3]`, and any `kpt_names` or `flip_idx` "
                "must have one entry for each keypoint"
            )
    return categories, columns


def _keypoint_names(settings: dict, class_id: int, name: str, count: int) -> tuple[str, ...]:
    """Without names, a pair that `flip_idx` swaps becomes N_l and N_r, so that a flip swaps it."""
    named: Any = settings.get("kpt_names") if count else None
    if named and isinstance(named, dict):
        return tuple(named.get(str(class_id)) or named.get(name) or named["0"])
    if named:
        return tuple(named)
    partners = map(int, settings.get("flip_idx") or range(count)) if count else ()
    return tuple(
        str(n) if n == other else f"{min(n, other)}_{'l' if n < other else 'r'}"
        for n, other in enumerate(partners)
    )


def _shape(line: str, where: str, categories: Sequence[Category], columns: int) -> Shape:
    """Parse a class id, followed by a polygon, or by a box's center and sides and any keypoints."""
    try:
        index, values = float(line.split()[0]), np.array(line.split()[1:], float)
    except ValueError:
        raise UserError(f"{where}: expected a class id, and then numbers.") from None
    if index not in range(len(categories) or _MAX_UNNAMED_CLASSES):
        raise UserError(f"{where}: the dataset has no class with the id {index:g}.")
    category = categories[int(index)] if categories else Category(f"{index:g}", int(index))
    if columns and len(values) != (count := 4 + columns * len(category.keypoint_names)):
        raise UserError(f"{where}: expected {1 + count} numbers, as `kpt_shape` says.")
    if not columns and (len(values) < 4 or len(values) % 2):
        raise UserError(
            f"{where}: expected a class id, and pairs of x and y. Keypoints need `kpt_shape` in "
            "data.yaml."
        )
    if not columns and len(values) > 4:
        return Shape(category, where, [record.points_of(values)])
    box = np.concatenate([values[:2] - values[2:4] / 2, values[2:4]])
    points = values[4:].reshape(-1, columns or 3)
    if columns == 2:
        points = np.column_stack([points, 2 * (points.any(1) & (points.min(1) >= 0))])
    return Shape(category, where, box=box if box.any() else None, keypoints=points)

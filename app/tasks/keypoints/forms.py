"""Detecting the format of a keypoint dataset, and reading the LabelMe and YOLO formats."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.data import folders, splits
from hornwork.data.images import coco_files, decoding, exports
from hornwork.data.images.annotated import Pair
from hornwork.data.images.coco_files import Photo
from hornwork.data.images.layouts import IMAGES
from hornwork.data.text.text_files import numbered_lines
from hornwork.tasks.keypoints import coco
from hornwork.tasks.keypoints.coco import Category, Instance


def detect_format(data: str, names: Sequence[str] = ()) -> splits.DatasetFormat:
    """Detect the format of `data`.

    LabelMe files do not list the keypoints, so they come from `names` or else the training split.
    """
    if not (root := Path(absolute(data))).is_dir():
        return coco.FORMAT
    files, listings = list(folders.names_under(root)), coco_files.json_files(root)
    images = [x for x in files if IMAGES.holds(x)]
    if listings and ".json" not in exports.endings_named_as_images([*images, *map(str, listings)]):
        return coco.FORMAT
    endings = exports.endings_named_as_images(files)
    if ".json" in endings:
        logger.info(f"Reading {data} as LabelMe points.")
        return _labelme(root, names)
    if ".txt" in endings:
        logger.info(f"Reading {data} as YOLO poses.")
        return _yolo(root)
    return coco.FORMAT


def _labelme(root: Path, names: Sequence[str]) -> splits.DatasetFormat:
    pairs_in, read = functools.cache(exports.LABELME.files_in), functools.cache(_read_labelme)
    if not names and (training := exports.LABELME.find(str(root)).training):
        groups = (x for pair in pairs_in(training) for x in read(pair.annotation)[1])
        names = sorted({name for points, _ in groups for name in points})
    category = Category(keypoint_names=list(names), skeleton=[], category_id=1)

    def files_in(split: Any) -> list[Instance]:
        instances = []
        for number, pair in enumerate(pairs_in(split), 1):
            size, groups = read(pair.annotation)
            photo = Photo(number, pair.key, pair.image, size)
            for points, box in groups:
                if unknown := sorted(points.keys() - set(names)):
                    raise UserError(
                        f"{pair.annotation} has the keypoint {unknown[0]!r}, which training lacks. "
                        "Rename or remove it."
                    )
                record = {"bbox": box, "keypoints": [points.get(x, (0, 0, 0)) for x in names]}
                instances += _checked(record, str(pair.annotation), photo, category)
        return instances

    return exports.LABELME._replace(files_in=files_in)


def _read_labelme(path: Path) -> tuple[tuple[int, int], list[tuple[dict, list[float]]]]:
    """Return the image size, and each group's points by name and its box, which may be empty."""
    points: dict[Any, dict] = {}
    boxes: dict[Any, list] = {}
    with coco_files.content_of(path, "LabelMe") as content:
        for shape in content["shapes"]:
            group = coco_files.id_of(shape.get("group_id"))
            xy = np.array(shape["points"], float)
            if shape.get("shape_type") == "rectangle":
                boxes.setdefault(group, []).append([*xy.min(axis=0), *np.ptp(xy, axis=0)])
            elif shape.get("shape_type") == "point":
                if shape["label"] is None or not (name := str(shape["label"]).strip()):
                    raise ValueError("a point has no label")
                if name in points.setdefault(group, {}):
                    raise UserError(f"{path} has {name!r} twice. Give each instance a group id.")
                x, y = xy[0]
                points[group][name] = x, y, 2
        size = int(content["imageWidth"]), int(content["imageHeight"])
    if any(len(boxes.get(group, ())) > 1 for group in points):
        raise UserError(f"{path} has two boxes for one instance. Give each instance a group id.")
    return size, [(named, boxes.get(group, [[]])[0]) for group, named in points.items()]


def _yolo(root: Path) -> splits.DatasetFormat:
    dataset_format, (names, columns) = exports.yolo_format(root), _yolo_keypoints(root)
    category = Category(keypoint_names=names, skeleton=[], category_id=0)

    def files_in(split: Any) -> list[Instance]:
        pairs = [x for x in dataset_format.files_in(split) if x.annotation.is_file()]
        return [
            x for n, pair in enumerate(pairs, 1) for x in _read_yolo(pair, n, category, columns)
        ]

    return dataset_format._replace(files_in=files_in)


def _yolo_keypoints(root: Path) -> tuple[list[str], int]:
    """Return the keypoint names, and the number of values per keypoint."""
    for path, settings in exports.yolo_settings(root):
        if not isinstance(settings, dict) or "kpt_shape" not in settings:
            continue
        try:
            joints, columns = map(int, settings["kpt_shape"])
            if named := settings.get("kpt_names"):
                names = list(named["0"] if isinstance(named, dict) else named)
            else:
                names = _named_by_flip(list(map(int, settings.get("flip_idx") or range(joints))))
            if columns in (2, 3) and len(names) == len(set(names)) == joints:
                return names, columns
        except (ValueError, TypeError, KeyError):
            pass
        raise UserError(
            f"{path} needs `kpt_shape: [keypoints, 2 or 3]`. Any `kpt_names` or `flip_idx` must "
            "have one entry for each keypoint."
        )
    raise UserError(f"{root} needs a data.yaml with `kpt_shape`. Export it in YOLO pose format.")


def _named_by_flip(partners: list[int]) -> list[str]:
    """Name keypoints by index. A mirrored pair becomes N_l and N_r, so that a flip swaps them."""
    return [
        str(n) if n == other else f"{min(n, other)}_{'l' if n < other else 'r'}"
        for n, other in enumerate(partners)
    ]


def _read_yolo(pair: Pair, image_id: int, category: Category, columns: int) -> list[Instance]:
    """Read lines of class, box center, box size and keypoints, normalized by the image size."""
    size, joints = decoding.upright_size(pair.image), len(category["keypoint_names"])
    photo, instances = Photo(image_id, pair.key, pair.image, size), []
    for number, line in numbered_lines(pair.annotation, ""):
        where = f"{pair.annotation}, line {number}"
        try:
            class_id, *values = map(float, line.split())
            box, points = np.reshape(values[:4], (2, 2)), np.reshape(values[4:], (joints, columns))
        except ValueError:
            raise UserError(f"{where}: expected {5 + joints * columns} numbers.") from None
        if class_id != 0:
            raise UserError(f"{where}: expected class 0, since only one class is supported.")
        xy = points[:, :2]
        visibility = points[:, 2] if columns == 3 else 2 * (xy.any(1) & (xy.min(1) >= 0))
        if max(box.max(), xy[visibility > 0].max(initial=0)) > 1.5:
            raise UserError(f"{where}: expected normalized coordinates, from 0 to 1.")
        center, sides = box * size
        keypoints = np.column_stack([xy * size, visibility]).tolist()
        record = {"bbox": [*(center - sides / 2), *sides], "keypoints": keypoints}
        instances += _checked(record, where, photo, category)
    return instances


def _checked(record: dict, where: str, photo: Photo, category: Category) -> list[Instance]:
    try:
        instance = coco.instance_of(record, where, photo, category)
    except ValueError as error:
        raise UserError(f"{error}.") from None
    return [instance] if instance else []

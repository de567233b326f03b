"""Reading COCO keypoint files."""

import functools
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from hornwork.data import splits
from hornwork.data.images import coco_files
from hornwork.data.images.coco_files import Photo, id_of

_MIN_ASPECT_RATIO = 0.25  # Shorter side over longer side, for a box derived from keypoints.


class Category(TypedDict):
    keypoint_names: list[str]
    skeleton: list[list[int]]  # Pairs of keypoints, counted from 0.
    category_id: int | str


class Instance(NamedTuple):
    photo: Photo
    box: np.ndarray  # x, y, width and height.
    keypoints: np.ndarray  # (joints, 3): x, y, and 0 if unlabeled, 1 if hidden or 2 if visible.
    area: float
    is_crowd: bool
    category: Category

    @property
    def key(self) -> str:
        return self.photo.key

    @property
    def is_labeled(self) -> bool:
        return not self.is_crowd and bool(self.keypoints[:, 2].any())


def read(path: Path) -> list[Instance]:
    with coco_files.content_of(path, "COCO keypoint") as content:
        category = _category(content["categories"])
        photos = coco_files.photos(content["images"], path)
        category_ids, instances = {id_of(x["id"]) for x in content["categories"]}, []
        for number, record in enumerate(content["annotations"], 1):
            category_id = record.get("category_id", category["category_id"])
            if id_of(category_id) not in category_ids:
                raise ValueError(f"annotation {number} has the unknown category_id {category_id!r}")
            if id_of(category_id) == id_of(category["category_id"]):
                instances.append(_instance(record, number, photos, category))
    return [x for x in instances if x is not None]


FORMAT = splits.DatasetFormat(functools.partial(coco_files.find, challenge="keypoints"), read)


def _category(categories: list[dict]) -> Category:
    posed = [x for x in categories if x.get("keypoints")]
    if len(posed) != 1:
        raise ValueError(f"{len(posed)} categories have keypoints, but exactly one must")
    names, links = posed[0]["keypoints"], posed[0].get("skeleton") or []
    if not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
        raise ValueError("each keypoint needs a unique name")
    skeleton = np.array(links, int).reshape(-1, 2)
    skeleton -= min(skeleton.min(initial=1), 1)  # COCO counts from 1, and some tools from 0.
    if skeleton.max(initial=0) >= len(names):
        raise ValueError("the skeleton links a keypoint that does not exist")
    return Category(keypoint_names=names, skeleton=skeleton.tolist(), category_id=posed[0]["id"])


def _instance(
    record: dict, number: int, photos: dict[str, Photo], category: Category
) -> Instance | None:
    name = f"annotation {number}" + (f" (id {record['id']})" if "id" in record else "")
    if (photo := photos.get(id_of(record["image_id"]))) is None:
        raise ValueError(f"{name} has the unknown image_id {record['image_id']!r}")
    return instance_of(record, name, photo, category)


def instance_of(record: dict, name: str, photo: Photo, category: Category) -> Instance | None:
    """Parse a record, or return None if it has no box and no keypoint. Errors call it `name`."""
    joints = len(category["keypoint_names"])
    try:
        box = np.array(record.get("bbox") or [0] * 4, float)
        keypoints = np.array(record.get("keypoints") or [0, 0, 0] * joints, float)
        area, is_crowd = float(record.get("area") or 0), bool(int(record.get("iscrowd") or 0))
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{name} has a value that is not a number ({error})") from None
    if keypoints.size != 3 * joints:
        raise ValueError(f"{name} has {keypoints.size} keypoint values instead of {3 * joints}")
    keypoints = keypoints.reshape(joints, 3)
    keypoints[keypoints[:, 2] == 0] = 0
    if not np.isin(keypoints[:, 2], (0, 1, 2)).all() or not np.isfinite(keypoints).all():
        raise ValueError(f"{name} needs x, y and a visibility of 0, 1 or 2 for each keypoint")
    if not box.any():
        if not keypoints.any():
            return None
        box = _bounding_box(keypoints, photo)
    if box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() < 0 or not box[2:].any():
        raise ValueError(f"{name} needs a bbox of x, y, width and height, not {record.get('bbox')}")
    if not 0 <= area < np.inf:
        raise ValueError(f"{name} has the area {area}, which must be finite and not negative")
    return Instance(photo, box, keypoints, area or box[2] * box[3], is_crowd, category)


def _bounding_box(keypoints: np.ndarray, photo: Photo) -> np.ndarray:
    """Return the bounding box of the labeled keypoints.

    A box around a single keypoint would reveal its position, so the whole image is used instead.
    """
    points = keypoints[keypoints[:, 2] > 0, :2]
    sides = np.ptp(points, axis=0)
    if not sides.any():
        return np.array([0, 0, *(photo.size or (0, 0))], float)
    padding = np.maximum(sides.max() * _MIN_ASPECT_RATIO - sides, 0)  # For collinear points.
    return np.concatenate([points.min(axis=0) - padding / 2, sides + padding])

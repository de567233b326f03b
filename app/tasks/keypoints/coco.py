"""The instances in COCO keypoint files."""

import functools
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from hornwork.data import splits
from hornwork.data.images import coco_files
from hornwork.data.images.coco_files import Photo, id_of

_THINNEST = 0.25  # The shorter side of a box that is made from points, as a share of the longer.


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


def read(path: Path) -> list[Instance]:
    with coco_files.content_of(path, "COCO keypoint") as content:
        category = _category(content["categories"])
        photos = coco_files.photos(content["images"], path)
        known, instances = {id_of(x["id"]) for x in content["categories"]}, []
        for number, record in enumerate(content["annotations"], 1):
            if id_of(kind := record.get("category_id", category["category_id"])) not in known:
                raise ValueError(f"annotation {number} has the unknown category_id {kind!r}")
            if id_of(kind) == id_of(category["category_id"]):
                instances.append(_instance(record, number, photos, category))
    return [x for x in instances if x is not None]


LAYOUT = splits.DatasetFormat(functools.partial(coco_files.find, challenge="keypoints"), read)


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


def _instance(
    record: dict, number: int, photos: dict[str, Photo], category: Category
) -> Instance | None:
    name = f"annotation {number}" + (f" (id {record['id']})" if "id" in record else "")
    if (photo := photos.get(id_of(record["image_id"]))) is None:
        raise ValueError(f"{name} has the unknown image_id {record['image_id']!r}")
    return instance_of(record, name, photo, category)


def instance_of(record: dict, name: str, photo: Photo, category: Category) -> Instance | None:
    """None if it has neither box nor point. A ValueError calls the record by its `name`."""
    joints = len(category["keypoint_names"])
    try:
        box = np.array(record.get("bbox") or [0] * 4, float)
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
    if not box.any():
        if not keypoints.any():
            return None
        box = _around(keypoints, photo)
    if box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() < 0 or not box[2:].any():
        raise ValueError(f"{name} needs a bbox of x, y, width and height, not {record.get('bbox')}")
    if not 0 <= area < np.inf:
        raise ValueError(f"{name} has the area {area}")
    return Instance(photo, box, keypoints, area or box[2] * box[3], is_crowd, category)


def _around(keypoints: np.ndarray, photo: Photo) -> np.ndarray:
    """A box of the labelled points. That of one point would give it away, and so is the image."""
    points = keypoints[keypoints[:, 2] > 0, :2]
    sides = np.ptp(points, axis=0)
    if not sides.any():
        return np.array([0, 0, *(photo.size or (0, 0))], float)
    spare = np.maximum(sides.max() * _THINNEST - sides, 0)  # Points in a line have no area.
    return np.concatenate([points.min(axis=0) - spare / 2, sides + spare])

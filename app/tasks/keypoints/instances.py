"""The instances of labeled images: a box each, with keypoints in one order."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from hornwork.core.errors import UserError
from hornwork.data.formats import rules
from hornwork.data.formats.record import LabeledImage, Shape, in_order
from hornwork.data.images import decoding
from hornwork.data.reading import DecodeCache

_MIN_ASPECT_RATIO = 0.25  # Shorter side over longer side, for a box derived from keypoints.


class Pose(TypedDict):
    keypoint_names: list[str]
    skeleton: list[list[int]]  # Pairs of keypoints, counted from 0.
    category_id: int | str


class Instance(NamedTuple):
    photo: LabeledImage
    box: np.ndarray  # x, y, width and height.
    keypoints: np.ndarray  # (joints, 3): x, y, and 0 if unlabeled, 1 if hidden or 2 if visible.
    area: float
    is_crowd: bool
    category_id: int | str

    @property
    def is_labeled(self) -> bool:
        return not self.is_crowd and bool(self.keypoints[:, 2].any())


def decode(photo: LabeledImage, white_level: int) -> np.ndarray:
    pixels = decoding.decode(photo.image, white_level)
    rules.check_size(photo, pixels.shape[1::-1])
    return pixels


def pose_of(records: Sequence[LabeledImage]) -> Pose:
    """Return the keypoints that the classes declare, or else all that occur, sorted by name."""
    shapes = [x for record in records for x in record.shapes or () if len(x.keypoints)]
    used = list(dict.fromkeys(x.category for x in shapes))
    if not set(used) <= set(records[0].categories):
        names = {name for x in used for name in x.keypoint_names}
        return Pose(keypoint_names=in_order(names), skeleton=[], category_id=1)
    first = used[0]
    if others := [x for x in used if x.keypoint_names != first.keypoint_names]:
        raise UserError(
            f"In {records[0].annotation}, the classes {first.name!r} and {others[0].name!r} have "
            "different keypoints. Export and train each on its own."
        )
    links = list(map(list, first.skeleton))
    return Pose(keypoint_names=list(first.keypoint_names), skeleton=links, category_id=first.id)


def instances_of(
    records: Sequence[LabeledImage], names: Sequence[str], skip_bad_files: bool
) -> list[Instance]:
    """Return the instances that have a box or a keypoint, with keypoints ordered as `names`."""
    posed = [x for x in records if any(len(shape.keypoints) for shape in x.shapes or ())]
    cache = DecodeCache(rules.in_pixels, len(posed), skip_bad_files)
    return [
        _instance(photo, shape, names)
        for photo in filter(None, map(cache.attempt, posed))
        for shape in photo.shapes
        if len(shape.keypoints) and (shape.box is not None or shape.keypoints.any())
    ]


def _instance(photo: LabeledImage, shape: Shape, names: Sequence[str]) -> Instance:
    own_names, keypoints = shape.category.keypoint_names, np.zeros((len(names), 3))
    if unknown := sorted(set(own_names) - set(names)):
        raise UserError(
            f"{shape.where} has the keypoint {unknown[0]!r}, which training lacks. Rename or "
            "remove it."
        )
    keypoints[list(map(names.index, own_names))] = shape.keypoints
    box = _bounding_box(keypoints, photo) if shape.box is None else shape.box
    if not box[2:].any():
        raise UserError(f"{shape.where} needs a bbox with a width or a height, not {box.tolist()}.")
    area = shape.area or box[2] * box[3]
    return Instance(photo, box, keypoints, area, shape.is_crowd, shape.category.id)


def _bounding_box(keypoints: np.ndarray, photo: LabeledImage) -> np.ndarray:
    """Return the bounding box of the labeled keypoints.

    A box around a single keypoint would reveal its position, so the whole image is used instead.
    """
    points = keypoints[keypoints[:, 2] > 0, :2]
    sides = np.ptp(points, axis=0)
    if not sides.any():
        return np.array([0, 0, *(photo.size or (0, 0))], float)
    padding = np.maximum(sides.max() * _MIN_ASPECT_RATIO - sides, 0)  # For collinear points.
    return np.concatenate([points.min(axis=0) - padding / 2, sides + padding])

"""The rules that labels must meet, and how shapes become a mask, whatever tool wrote them."""

import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from hornwork.core.console import logger
from hornwork.core.errors import BadFile, UserError
from hornwork.data.formats.mask_values import IGNORED
from hornwork.data.formats.record import (
    BACKGROUND,
    NO_LABEL,
    Bitmap,
    LabeledImage,
    Shape,
    corners_of,
    in_order,
)
from hornwork.data.images import decoding
from hornwork.data.tables.table_files import check_spelling
from hornwork.flags.parsing import suggestion

_MARGIN = 0.5  # How far a shape may reach beyond the image, as a fraction of its sides.


def _shapes(records: Sequence[LabeledImage]) -> list[Shape]:
    return [shape for x in records for shape in x.shapes or ()]


def _split_of(records: Sequence[LabeledImage]) -> str:
    return f"The split that holds {next((x for x in records if x.shapes), records[0]).annotation}"


def _lacking(records: Sequence[LabeledImage], wanted: str, remedy: str) -> UserError:
    shapes = _shapes(records)
    present = {
        "keypoints": any(x.keypoints[:, 2].any() for x in shapes),
        "polygons or masks": any(x.regions for x in shapes),
        "boxes": any(x.box is not None for x in shapes),
    }
    kind = next((f"only {name}" for name, has in present.items() if has), "no annotations at all")
    return UserError(f"{_split_of(records)} has no {wanted}: it has {kind}. {remedy}")


def areas(records: Sequence[LabeledImage]) -> Sequence[LabeledImage]:
    """Check that a split's labels suit segmentation."""
    if records[0].shapes is None:
        return records
    shapes = _shapes(records)
    if not any(x.regions for x in shapes):
        raise _lacking(records, "polygons or masks", "Export the labels for segmentation.")
    check_spelling(_split_of(records), {x.category.name for x in shapes})
    if boxes := [x for x in shapes if not x.regions and x.box is not None]:
        logger.warning(
            f"Ignoring the pixels of {len(boxes):,} object(s), such as {boxes[0].where}, that have "
            "only a box."
        )
    if lines := [x for x in shapes if not x.regions and x.box is None]:
        logger.info(f"Not using {len(lines):,} point(s) or line(s), such as {lines[0].where}.")
    return records


def poses(records: Sequence[LabeledImage]) -> Sequence[LabeledImage]:
    """Check that a split's labels suit keypoint estimation."""
    if not (shapes := [x for x in _shapes(records) if len(x.keypoints)]):
        remedy = "Export the labels with their keypoints. YOLO's need `kpt_shape` in data.yaml."
        raise _lacking(records, "keypoints", remedy)
    for shape in shapes:
        names = shape.category.keypoint_names
        if len(set(names)) < len(names) or (shape.box is not None and len(shape.box) > 4):
            raise UserError(
                f"{shape.where} has two boxes, or two keypoints of one name. Give each instance a "
                "group id, and each keypoint a name of its own."
            )
    names_in_use = {name for x in {x.category for x in shapes} for name in x.keypoint_names}
    check_spelling(_split_of(records), names_in_use)
    return records


def class_names(records: Sequence[LabeledImage]) -> list[str]:
    """Return the background, the declared classes, and then any others that have an area."""
    used = {x.category.name for x in _shapes(records) if x.regions}
    names = dict.fromkeys([BACKGROUND, *(x.name for x in records[0].categories), *in_order(used)])
    return [x for x in names if x != NO_LABEL]


def check_size(record: LabeledImage, size: Sequence[int]) -> None:
    if record.size and record.size != tuple(size):
        raise BadFile(
            f"{record.image} is {size[0]}×{size[1]} upright, but {record.annotation} says "
            f"{record.size[0]}×{record.size[1]}."
        )


def in_pixels(record: LabeledImage) -> LabeledImage:
    """Return the record with its size, and its shapes in pixels. Raise BadFile for a stray one."""
    size = record.size or decoding.upright_size(record.image)
    scale, shapes = np.array(size if record.is_normalized else (1, 1), float), []
    for shape in record.shapes or ():
        is_labeled = shape.keypoints[:, 2:] != 0
        shapes.append(
            shape._replace(
                regions=[x * scale if isinstance(x, np.ndarray) else x for x in shape.regions],
                box=None if shape.box is None else shape.box * np.resize(scale, len(shape.box)),
                keypoints=np.where(is_labeled, shape.keypoints * [*scale, 1], 0),
            )
        )
        if problem := _problem(shapes[-1], np.array(size), record.is_normalized):
            raise BadFile(f"{shape.where} {problem}.")
    return dataclasses.replace(record, shapes=shapes, size=size, is_normalized=False)


def _problem(shape: Shape, size: np.ndarray, is_normalized: bool) -> str:
    polygons = [x for x in shape.regions if isinstance(x, np.ndarray)]
    keypoints = shape.keypoints[shape.keypoints[:, 2] != 0, :2]
    # A box counts only where it is used: beside an outline, tools often leave it stale.
    box = corners_of(shape.box[:4]) if shape.box is not None and not shape.regions else None
    if not np.isin(shape.keypoints[:, 2], (0, 1, 2)).all() or not np.isfinite(keypoints).all():
        return "needs x, y and a visibility of 0, 1 or 2 for each keypoint"
    if not 0 <= shape.area < np.inf:
        return f"has the area {shape.area}, which must be finite and not negative"
    if box is not None and not (box[2] >= box[0]).all():
        return "needs a box of x, y, width and height, whose sides are not negative"
    outline = np.concatenate([np.zeros((0, 2)), *polygons])
    for points in (x for x in (outline, keypoints, box) if x is not None and len(x)):
        low, high = points.min(axis=0) / size, points.max(axis=0) / size
        is_near = (low >= -_MARGIN).all() and (high <= 1 + _MARGIN).all()
        if not (is_near and (low <= 1).all() and (high >= 0).all()):
            unit = "x and y from 0 to 1" if is_normalized else "x and y in its pixels"
            return f"lies outside its image, which is {size[0]}×{size[1]} upright. Give {unit}"
        if not is_normalized and np.abs(points).max() <= 1 < size.min() / 2 and (points % 1).any():
            return "has coordinates from 0 to 1, which seem to be normalized. Give them in pixels"
    return ""


def paint(record: LabeledImage, names: Sequence[str]) -> np.ndarray:
    """Return class ids (height, width). Within a layer, smaller objects lie on top.

    The pixels of an object that has only a box are ignored, unless an outline covers them.
    """
    check_size(record, decoding.upright_size(record.image))
    record, ids = in_pixels(record), {name: n for n, name in enumerate(names)} | {NO_LABEL: IGNORED}
    assert record.size and record.shapes is not None
    mask, outlined = np.zeros(record.size[::-1], np.uint8), []
    for shape in record.shapes:
        if shape.regions and (name := shape.category.name) not in ids:
            hint = suggestion(name, names)
            raise BadFile(f"{shape.where} has the class {name!r}, which training lacks.{hint}")
        try:
            if shape.regions:
                encoded = coco_mask.merge([_encoded(x, *mask.shape) for x in shape.regions])
                outlined.append((shape.layer, -int(coco_mask.area(encoded)), ids[name], encoded))
            elif shape.box is not None:
                encoded = _encoded(corners_of(shape.box[:4]), *mask.shape)
                mask[coco_mask.decode(encoded) > 0] = IGNORED
        except (ValueError, TypeError, OSError) as error:
            raise BadFile(f"Cannot draw {shape.where}: {error}.") from None
    for *_, class_id, encoded in sorted(outlined, key=lambda x: x[:2]):
        mask[coco_mask.decode(encoded) > 0] = class_id
    return mask


def _encoded(region: Any, height: int, width: int) -> dict:
    """Return a region as a compressed COCO run-length mask."""
    if isinstance(region, np.ndarray):
        return coco_mask.frPyObjects([region.ravel().tolist()], height, width)[0]
    if isinstance(region, Bitmap):
        canvas = Image.new("1", (width, height))
        canvas.paste(
            Image.open(io.BytesIO(region.png)).convert("L").point(bool, "1"), region.corner
        )
        return coco_mask.encode(np.asfortranarray(np.asarray(canvas) != 0, np.uint8))
    if list(region["size"]) != [height, width]:
        raise ValueError(f"a run-length mask has the size {region['size']}, unlike its image")
    if not isinstance(region["counts"], list):
        return region
    if sum(region["counts"]) != height * width or min(region["counts"]) < 0:
        raise ValueError("the run lengths of a mask do not add up to its image's area")
    return coco_mask.frPyObjects(region, height, width)

"""LabelMe's files: one JSON file for each image."""

import base64
import dataclasses
import json
import math
from pathlib import Path

import numpy as np

from hornwork.data.formats import pairing, record
from hornwork.data.formats.record import Bitmap, Category, LabeledDataset, LabeledImage, Shape
from hornwork.data.text.text_files import read_text

_FILES = pairing.Annotations(
    ("annotations", "labels", "json", "jsons"),
    "JSON file",
    pairing.ending_in(".json"),
    may_lie_beside=True,
    if_none="skip",
)


def dataset(root: Path) -> LabeledDataset:
    return pairing.parsed(_FILES.dataset("LabelMe", root), _read)


def _read(image: LabeledImage) -> LabeledImage:
    with record.parsing(path := image.annotation, "LabelMe"):
        content = json.loads(read_text(path))
        shapes = record.join_groups(
            (record.id_of(x.get("group_id")), _shape(x, f"{path}, shape {n}"))
            for n, x in enumerate(content["shapes"], 1)
        )
        size = record.stated_size(content.get("imageWidth"), content.get("imageHeight"))
    return dataclasses.replace(image, shapes=shapes, size=size)


def _shape(listed: dict, where: str) -> Shape:
    """Return the shape. A line has neither an area nor keypoints."""
    shape = Shape(Category(name := record.name_of(listed["label"])), where)
    kind, points = listed.get("shape_type") or "polygon", record.points_of(listed["points"])
    if kind == "point":
        return Shape(Category(name, 1, (name,)), where, keypoints=np.append(points[0], 2)[None])
    if kind == "mask":
        x, y = points[0].astype(int).tolist()
        return shape._replace(regions=[Bitmap((x, y), base64.b64decode(listed["mask"]))])
    if kind == "circle":
        return shape._replace(regions=[record.ellipse(points[0], [math.dist(*points)] * 2)])
    if kind == "rectangle":
        box = record.box_around(points)
        return shape._replace(regions=[record.corners_of(box)], box=box)
    is_area = kind in ("polygon", "quadrilateral") or kind.endswith(("rectangle", "rotation"))
    return shape._replace(regions=[points] * (is_area and len(points) > 2))

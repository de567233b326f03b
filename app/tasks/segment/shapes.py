"""Reading the shapes that labeling tools export, and rasterizing them into masks."""

import base64
import dataclasses
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data.images import coco_files
from hornwork.data.images.annotated import Pair
from hornwork.data.images.coco_files import id_of
from hornwork.data.text.text_files import numbered_lines
from hornwork.tasks.segment.class_ids import IGNORED

BACKGROUND, NO_LABEL = "background", "__ignore__"
_CIRCLE = np.exp(np.linspace(0, 2j * math.pi, 64, endpoint=False))


@dataclasses.dataclass(frozen=True, eq=False)
class Shapes:
    """The (class name, region) pairs of one image, in drawing order.

    A region is a list of polygons, a run-length encoding, or a corner and a bitmap.
    """

    regions: list[tuple[str, Any]]
    size: tuple[int, int] | None = None  # The width and height that the file states.
    is_relative: bool = False  # Whether coordinates are normalized by the image size.

    def draw(self, size: tuple[int, int], names: Sequence[str]) -> np.ndarray:
        """Return class ids (height, width). Raise ValueError for a bad region or class."""
        (width, height), ids = size, {x: n for n, x in enumerate(names)}
        mask = np.zeros((height, width), np.uint8)
        for name, region in self.regions:
            if name not in ids and name != NO_LABEL:
                raise ValueError(f"it has the class {name!r}, which training lacks")
            mask[self._inside(region, width, height)] = ids.get(name, IGNORED)
        return mask

    def _inside(self, region: Any, width: int, height: int) -> np.ndarray:
        if isinstance(region, tuple):
            canvas = Image.new("1", (width, height))
            canvas.paste(Image.open(io.BytesIO(region[1])).point(bool, "1"), region[0])
            return np.asarray(canvas)
        if isinstance(region, list):
            scale = (width, height) if self.is_relative else 1
            points = [np.clip(x * scale, -width - height, 2 * (width + height)) for x in region]
            outlines = [x.ravel().tolist() for x in points]
            region = coco_mask.merge(coco_mask.frPyObjects(outlines, height, width))
        elif list(region["size"]) != [height, width]:
            raise ValueError(f"a run-length mask has the size {region['size']}, unlike its image")
        elif isinstance(region["counts"], list):
            if sum(region["counts"]) != height * width or min(region["counts"]) < 0:
                raise ValueError("the run lengths of a mask do not add up to its image's area")
            region = coco_mask.frPyObjects(region, height, width)
        return coco_mask.decode(region).astype(bool)


def class_name(given: Any) -> str:
    if given is None or not (name := str(given).strip()):
        raise ValueError("a class has no name")
    return BACKGROUND if name.strip("_").lower() == BACKGROUND else name


def _polygon(values: Any) -> np.ndarray:
    points = np.array(values, float).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a point is not finite")
    return points


def _rectangle(first: Any, second: Any) -> list[np.ndarray]:
    return [_polygon([first, (second[0], first[1]), second, (first[0], second[1])])]


def read_coco(path: Path) -> tuple[list[Pair], list[str]]:
    """Return the images, and the class names in id order. Smaller objects are drawn on top."""
    with coco_files.content_of(path, "COCO") as content:
        photos, records = coco_files.photos(content["images"], path), content["annotations"]
        names = _coco_classes(content["categories"], {id_of(x["category_id"]) for x in records})
        if not any(x.get("segmentation") for x in records):
            raise UserError(f"{path} has no polygons or masks. Export it for segmentation.")
        if boxes := sum(not x.get("segmentation") for x in records):
            logger.info(
                f"Ignoring the pixels of {boxes:,} object(s) of {path} that have only a box."
            )
        regions: dict[str, list] = {key: [] for key in photos}
        for record in sorted(records, key=_painting_order):
            image, category = id_of(record["image_id"]), id_of(record["category_id"])
            if image not in photos or category not in names:
                raise ValueError(f"annotation {record.get('id')} has an unknown image or category")
            regions[image] += _coco_regions(record, names[category])
    pairs = [Pair(x.key, x.path, path, Shapes(regions[n], x.size)) for n, x in photos.items()]
    return pairs, list(names.values())


def _coco_classes(categories: list[dict], used: set[str]) -> dict[str, str]:
    parents = {x.get("supercategory") for x in categories if id_of(x["id"]) in used}
    ids = {id_of(x["id"]): x["name"] for x in categories}
    # Roboflow lists the project's name as a category.
    kept = [key for key, name in ids.items() if key in used or name not in parents]
    return {key: class_name(ids[key]) for key in sorted(kept, key=lambda x: (len(x), x))}


def _painting_order(record: dict) -> tuple[bool, float]:
    *_, width, height = map(float, record.get("bbox") or [0, 0])
    return bool(record.get("segmentation")), -float(record.get("area") or width * height)


def _coco_regions(record: dict, name: str) -> list[tuple[str, Any]]:
    if isinstance(outline := record.get("segmentation"), dict):
        return [(name, {"size": outline["size"], "counts": outline["counts"]})]
    if not outline:
        x, y, width, height = map(float, record.get("bbox") or [0] * 4)
        return [(NO_LABEL, _rectangle((x, y), (x + width, y + height)))]
    polygons = map(_polygon, outline if isinstance(outline[0], list) else [outline])
    return [(name, [x]) for x in polygons if len(x) > 2]


def read_labelme(path: Path) -> Shapes:
    with coco_files.content_of(path, "LabelMe") as content:
        regions = [(class_name(x["label"]), _labelme_region(x)) for x in content["shapes"]]
        sides = content.get("imageWidth"), content.get("imageHeight")
        size = (int(sides[0]), int(sides[1])) if all(sides) else None
    if lines := [name for name, region in regions if region is None]:
        logger.info(f"Not using {len(lines)} point(s) or line(s) of {path}.")
    return Shapes([x for x in regions if x[1] is not None], size)


def _labelme_region(shape: dict) -> Any:
    kind, points = shape.get("shape_type") or "polygon", _polygon(shape["points"])
    if kind == "mask":
        return tuple(points[0].astype(int).tolist()), base64.b64decode(shape["mask"])
    if kind == "circle":
        rim = complex(*points[0]) + math.dist(*points) * _CIRCLE
        return [np.stack([rim.real, rim.imag], axis=1)]
    if kind == "rectangle" and len(points) == 2:
        return _rectangle(*points)
    is_area = kind == "polygon" or kind.endswith(("rectangle", "rotation"))
    return [points] if is_area and len(points) > 2 else None


def read_yolo(path: Path, names: Sequence[str]) -> Shapes:
    """Read lines of a class id and a polygon's x and y, normalized by the image size."""
    regions = []
    for number, line in numbered_lines(path, "") if path.is_file() else ():
        where, (kind, *values) = f"{path}, line {number}", line.split()
        if len(values) == 4:
            raise UserError(f"{where}: this is a box, not a polygon. Export for segmentation.")
        try:
            index, points = int(kind.removesuffix(".0")), _polygon(values)
        except ValueError:
            raise UserError(f"{where}: expected a class id, and pairs of x and y.") from None
        if len(points) < 3 or points.max() > 1.5:
            raise UserError(f"{where}: expected three points or more, with x and y from 0 to 1.")
        if not 0 <= index < (len(names) or IGNORED):
            raise UserError(f"{where}: the dataset has no class with the id {index}.")
        regions.append((names[index] if names else str(index), [points]))
    return Shapes(regions, is_relative=True)

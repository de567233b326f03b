"""CVAT's XML format for images: one file for a task or a whole project."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from hornwork.core.errors import UserError
from hornwork.data import splits
from hornwork.data.formats import coco, record
from hornwork.data.formats.record import Bitmap, Category, LabeledDataset, LabeledImage, Shape
from hornwork.data.images.decoding import MAX_PIXELS


def file_in(root: Path) -> Path | None:
    """Return annotations.xml, or else the folder's only XML file."""
    files = [*root.glob("annotations.xml")] or [*root.glob("[!.]*.xml")]
    return files[0] if len(files) == 1 else None


def dataset(path: Path) -> LabeledDataset:
    """Read the file. Each image's `subset` gives its split, and test images are left out."""
    with record.parsing(path, "CVAT"):
        try:
            content = ElementTree.parse(path).getroot()
        except ElementTree.ParseError as error:
            raise ValueError(str(error)) from None
        if content.find("image") is None:
            raise UserError(f"{path} lists no image. Export the labels as CVAT for images.")
        categories = _categories(content)
        by_subset: dict[str, list[ElementTree.Element]] = {}
        for image in content.findall("image"):
            by_subset.setdefault(image.get("subset", ""), []).append(image)
        by_split: dict[str, list[LabeledImage]] = {}
        for subset, images in by_subset.items():
            if (split := splits.role_of(subset) or "train") != "test" or len(by_subset) == 1:
                by_split.setdefault(split, []).extend(_records(path, subset, images, categories))
    found = splits.Splits(by_split.get("train") or by_split.get("test"), by_split.get("val"))
    return LabeledDataset("CVAT XML", found, list)


def _categories(content: ElementTree.Element) -> dict[str, Category]:
    """Return the labels by name. A skeleton's keypoints are the labels whose parent it is."""
    labels = [
        (record.name_of(x.findtext("name")), x.findtext("parent"))
        for x in content.findall("meta/*/labels/label")
        if x.findtext("type") != "tag"
    ]
    names = [name for name, parent in labels if not parent]
    return {
        name: Category(name, n, tuple(x for x, parent in labels if parent == name))
        for n, name in enumerate(names, 1)
    }


def _records(
    path: Path, subset: str, images: list[ElementTree.Element], categories: dict[str, Category]
) -> list[LabeledImage]:
    files, records = coco.locate(path, [x.attrib["name"] for x in images], subset), []
    for image, (key, file) in zip(images, files, strict=True):
        shapes = record.join_groups(
            (
                x.get("group_id", f"#{n}" * (x.tag != "points")),
                _shape(x, f"{path}, {key}", categories),
            )
            for n, x in enumerate(image)
            if x.tag != "tag"
        )
        size = record.stated_size(image.get("width"), image.get("height"))
        labels = int(image.attrib["id"]), shapes, list(categories.values()), size
        records.append(LabeledImage(f"{subset}/{key}".lstrip("/"), file, path, *labels))
    return records


def _points(element: ElementTree.Element) -> np.ndarray:
    return record.points_of([x.split(",") for x in element.attrib["points"].split(";")])


def _keypoint(element: ElementTree.Element | None) -> list[float]:
    if element is None or element.get("outside") == "1":
        return [0, 0, 0]
    return [*_points(element)[0], 1 if element.get("occluded") == "1" else 2]


def _shape(element: ElementTree.Element, where: str, categories: dict[str, Category]) -> Shape:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[x]) for x in names]

    name = record.name_of(element.attrib["label"])
    category = categories.get(name) or Category(name)
    shape = Shape(
        category, f"{where}, {element.tag} {name!r}", layer=int(element.get("z_order", 0))
    )
    if element.tag == "polygon":
        return shape._replace(regions=[_points(element)])
    if element.tag == "ellipse":
        turn = float(element.get("rotation", 0))
        return shape._replace(
            regions=[record.ellipse(numbers("cx", "cy"), numbers("rx", "ry"), turn)]
        )
    if element.tag == "mask":
        return shape._replace(regions=[_bitmap(element)])
    if element.tag == "box":
        corners = record.points_of(numbers("xtl", "ytl", "xbr", "ybr"))
        return shape._replace(box=record.box_around(corners))
    if element.tag == "skeleton":
        by_name = {record.name_of(x.attrib["label"]): x for x in element.findall("points")}
        names = category.keypoint_names or tuple(by_name)
        keypoints = np.array([_keypoint(by_name.get(x)) for x in names], float)
    elif element.tag == "points" and len(points := _points(element)) > 1:  # A pose, in order.
        names, keypoints = tuple(map(str, range(len(points)))), np.insert(points, 2, 2, axis=1)
    elif element.tag == "points":
        names, keypoints = (name,), np.array([_keypoint(element)], float)
    else:
        return shape
    return shape._replace(category=category._replace(keypoint_names=names), keypoints=keypoints)


def _bitmap(element: ElementTree.Element) -> Bitmap:
    """Decode run lengths, which go row by row through the mask's box and start outside it."""
    left, top, width, height = (int(element.attrib[x]) for x in ("left", "top", "width", "height"))
    runs = list(map(int, element.attrib["rle"].split(",")))
    if not sum(runs) == width * height <= MAX_PIXELS or min(runs) < 0:
        raise ValueError("the run lengths of a mask do not add up to its area")
    inside = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    Image.fromarray(inside).save(png := io.BytesIO(), "png")
    return Bitmap((left, top), png.getvalue())

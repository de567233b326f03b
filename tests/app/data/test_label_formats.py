"""One made-up dataset, written in every tool's format, must be read back as the same record."""

import json
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from hornwork.tasks import Keypoints, Segment

CLASSES, JOINTS = ["egg", "plate", "tray"], ["head", "left_paw", "right_paw"]


class Thing(NamedTuple):
    name: str
    box: np.ndarray  # Left, top, right and bottom. The thing fills it.
    keypoints: np.ndarray

    @property
    def corners(self):
        return self.box[[[0, 1], [2, 1], [2, 3], [0, 3]]]

    @property
    def sides(self):
        return self.box[2:] - self.box[:2]


class Picture(NamedTuple):
    split: str
    name: str
    size: np.ndarray
    things: list[Thing]

    @property
    def mask(self):
        ids = np.zeros(self.size[::-1], "uint8")
        for thing in sorted(self.things, key=lambda x: -x.sides.prod()):
            left, top, right, bottom = thing.box
            ids[top:bottom, left:right] = 1 + CLASSES.index(thing.name)
        return ids


def made_up(seed):
    """Pictures of overlapping things of every class, listed in any order."""
    rng, pictures = np.random.default_rng(seed), []
    for number, split in enumerate(["train"] * 3 + ["val"] * 2):
        size, things = rng.integers(20, 40, 2), []
        for name, side in zip(rng.permutation(CLASSES), rng.permutation([3, 9, 15]), strict=True):
            corner = rng.integers(0, size - side)
            visibility = [2, *rng.choice([0, 2], 2)]
            points = np.column_stack([corner + rng.integers(1, side, (3, 2)), visibility])
            box = np.concatenate([corner, corner + side])
            things.append(Thing(str(name), box, points * (points[:, 2:] > 0)))
        pictures.append(Picture(split, f"p {number}", size, things))
    return pictures


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def as_coco(root, pictures, is_posed):
    categories = [{"id": n, "name": x, "keypoints": JOINTS} for n, x in enumerate(CLASSES)]
    for split in ("train", "val"):
        content = {"images": [], "annotations": [], "categories": categories}
        for picture in (x for x in pictures if x.split == split):
            content["images"].append({"id": picture.name, "file_name": f"{picture.name}.png"})
            content["annotations"] += [
                {
                    "image_id": picture.name,
                    "category_id": CLASSES.index(x.name),
                    "bbox": [*x.box[:2].tolist(), *x.sides.tolist()],
                    "segmentation": [x.corners.ravel().tolist()],
                    "keypoints": x.keypoints.ravel().tolist(),
                }
                for x in picture.things
            ]
        write(root / f"annotations/{split}.json", content)


def as_yolo(root, pictures, is_posed):
    pose = f"kpt_shape: [3, 3]\nkpt_names: {JOINTS}" * is_posed
    write(root / "data.yaml", f"train: images/train\nval: images/val\nnames: {CLASSES}\n{pose}")
    for picture in pictures:
        lines = []
        for x in picture.things:
            box = np.array([x.corners.mean(axis=0), x.sides]) / picture.size
            posed = [*box.ravel(), *(x.keypoints / [*picture.size, 1]).ravel()]
            values = posed if is_posed else (x.corners / picture.size).ravel()
            lines.append(" ".join(map(str, [CLASSES.index(x.name), *values])))
        write(root / f"labels/{picture.split}/{picture.name}.txt", "\n".join(lines))


def as_labelme(root, pictures, is_posed):
    for picture in pictures:
        shapes = []
        for group, x in enumerate(picture.things):
            parts = [(x.name, "rectangle" if is_posed else "polygon", x.corners.tolist())]
            for name, (*point, visibility) in zip(JOINTS, x.keypoints.tolist(), strict=True):
                parts += [(name, "point", [point])] * bool(is_posed and visibility)
            shapes += [
                {"label": name, "shape_type": kind, "points": points, "group_id": group}
                for name, kind, points in parts
            ]
        write(root / f"images/{picture.split}/{picture.name}.json", {"shapes": shapes})


def as_cvat(root, pictures, is_posed):
    def add(parent, tag, **attributes):
        return ElementTree.SubElement(parent, tag, {k: str(v) for k, v in attributes.items()})

    content = ElementTree.Element("annotations")
    labels = add(add(add(content, "meta"), "project"), "labels")
    for name, parent in [(x, "") for x in CLASSES] + [(x, y) for y in CLASSES for x in JOINTS]:
        label = add(labels, "label")
        add(label, "name").text, add(label, "parent").text = name, parent
    for number, picture in enumerate(pictures):
        image = add(content, "image", id=number, name=f"{picture.name}.png", subset=picture.split)
        for group, x in enumerate(picture.things, 1):
            (left, top, right, bottom), (width, height) = x.box, x.sides
            if is_posed:
                corners = {"xtl": left, "ytl": top, "xbr": right, "ybr": bottom}
                add(image, "box", label=x.name, group_id=group, **corners)
                skeleton = add(image, "skeleton", label=x.name, group_id=group)
                for name, (a, b, seen) in zip(JOINTS, x.keypoints, strict=True):
                    add(skeleton, "points", label=name, points=f"{a},{b}", outside=int(not seen))
            elif group == 1:
                place = {"left": left, "top": top, "width": width + 1, "height": height}
                runs = ", ".join(["0"] + [f"{width}, 1"] * height)
                add(image, "mask", label=x.name, rle=runs, **place)
            else:
                add(
                    image,
                    "polygon",
                    label=x.name,
                    points=";".join(f"{a},{b}" for a, b in x.corners),
                )
    write(root / "annotations.xml", ElementTree.tostring(content, "unicode"))


def as_masks(root, pictures, is_posed, folder="masks"):
    write(root / "classes.txt", "\n".join(["background", *CLASSES]))
    for picture in pictures:
        write(root / f"{folder}/{picture.split}/{picture.name}.png", picture.mask)


def as_voc(root, pictures, is_posed):
    as_masks(root, pictures, is_posed, "SegmentationClass")


def exported(root, writer, seed, is_posed):
    pictures = made_up(seed)
    for picture in pictures:
        write(root / f"images/{picture.split}/{picture.name}.png", picture.mask * 60)
    writer(root, pictures, is_posed)
    return pictures


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("writer", [as_coco, as_yolo, as_labelme, as_cvat, as_masks, as_voc])
def test_every_format_gives_the_same_masks(writer, seed, tmp_path):
    pictures = exported(tmp_path, writer, seed, is_posed=False)
    training, validation, metadata = Segment(data=tmp_path).read_training(0)
    assert metadata["class_names"] == ["background", *CLASSES]
    assert [
        (split, x.image.stem, examples.at(row)[1].tolist())
        for split, examples in [("train", training), ("val", validation)]
        for row, x in enumerate(examples.items)
    ] == [(x.split, x.name, x.mask.tolist()) for x in pictures]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("writer", [as_coco, as_yolo, as_labelme, as_cvat])
def test_every_format_gives_the_same_poses(writer, seed, tmp_path):
    pictures = exported(tmp_path, writer, seed, is_posed=True)
    training, validation, metadata = Keypoints(data=tmp_path).read_training(0)
    assert metadata["keypoint_names"] == JOINTS
    assert [
        (split, x.photo.image.stem, x.box.round(6).tolist(), x.keypoints.round(6).tolist())
        for split, examples in [("train", training), ("val", validation)]
        for x in examples.labeled
    ] == [
        (x.split, x.name, [*thing.box[:2], *thing.sides], thing.keypoints.tolist())
        for x in pictures
        for thing in x.things
    ]

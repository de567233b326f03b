"""Each tool's export of two images with one square, which is to be read as it is."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from hornwork import UserError
from hornwork.tasks import Segment

MASK = np.zeros((16, 24), "uint8")
MASK[4:12, 8:20] = 1
CORNERS = [[8, 4], [20, 4], [20, 12], [8, 12]]
NAMES = ["background", "square"]
PHOTO = Image.new("RGB", (24, 16))


def indexed(ids=MASK, palette=(0, 0, 0, 128, 0, 0)):
    image = Image.fromarray(ids)
    image.putpalette(palette)
    return image


def in_channels(*color):
    return Image.fromarray(MASK[..., None] * np.uint8(color))


def coco(names, outline, **more):
    categories = [
        {"id": 0, "name": "project"},
        {"id": 3, "name": "square", "supercategory": "project"},
    ]
    records = [
        {"image_id": str(n), "category_id": "3", "segmentation": outline}
        for n, _ in enumerate(names)
    ]
    images = [{"id": n, "file_name": x, **more} for n, x in enumerate(names)]
    return {"images": images, "annotations": records, "categories": categories}


def labelme(**shape):
    line = {"label": "edge", "shape_type": "line", "points": CORNERS[:2]}
    return {"shapes": [{"label": "square", **shape}, line], "imageWidth": 24, "imageHeight": 16}


def bitmap():
    Image.new("L", (12, 8), 1).save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


def for_both(files, splits=("train", "val")):
    return {
        name.format(x): content(x) if callable(content) else content
        for x in splits
        for name, content in files.items()
    }


WHITE = Image.fromarray(MASK * 255)
OUTLINE = [np.ravel(CORNERS).tolist()]
PACKED = coco_mask.encode(np.asfortranarray(MASK))
RUNS = np.diff([0, *np.flatnonzero(np.diff(MASK.T.ravel())) + 1, MASK.size]).tolist()
YOLO = "0 " + " ".join(map(str, np.ravel(np.divide(CORNERS, (24, 16)))))
LISTED = {"classes.txt": "background\nsquare"}
VOC = {"JPEGImages/{}1.jpg": PHOTO, "ImageSets/Segmentation/{}.txt": "{}1\n".format}
FORMS = {
    "0 and 255": for_both({"{}/images/a.png": PHOTO, "{}/masks/a.png": WHITE, **LISTED}),
    "JPEG": for_both({"{}_images/a.png": PHOTO, "{}_masks/a.jpg": WHITE, "classes.txt": "square"}),
    "predict's": for_both(
        {
            "images/{}/a.png": PHOTO,
            "masks/{}/a_mask.png": indexed(),
            "masks/{}/a_overlay.png": PHOTO,
            **LISTED,
        }
    ),
    "Roboflow masks": for_both(
        {
            "{}/a.rf.1.jpg": PHOTO,
            "{}/a.rf.1_mask.png": Image.fromarray(MASK),
            "{}/_classes.csv": "Pixel Value, Class\n0, background\n1, square",
        },
        ("train", "valid", "test"),
    ),
    "VOC": for_both(
        {
            **VOC,
            "SegmentationClass/{}1.png": indexed(),
            "JPEGImages/b.jpg": PHOTO,
            "class_names.txt": "__ignore__\nbackground\nsquare",
        }
    ),
    "CVAT masks": for_both(
        {
            **VOC,
            "SegmentationClass/{}1.png": Image.fromarray(MASK[..., None] * np.uint8([9, 8, 7])),
            "labelmap.txt": "# label:color_rgb:parts:actions\nsquare:9,8,7::\nbackground:0,0,0::",
        }
    ),
    "CVAT COCO": for_both(
        {"images/{}/a.png": PHOTO, "annotations/instances_{}.json": coco(["a.png"], OUTLINE)},
        ("Train", "Validation"),
    ),
    "Roboflow COCO": for_both(
        {
            "{}/a.png": PHOTO,
            "{}/_annotations.coco.json": coco(["a.png"], {"size": [16, 24], "counts": RUNS}),
        },
        ("train", "valid", "test"),
    ),
    "COCO": for_both(
        {
            "{}2017/a.png": PHOTO,
            "annotations/instances_{}2017.json": coco(
                ["/elsewhere/a.png"], {**PACKED, "counts": PACKED["counts"].decode()}
            ),
            "annotations/captions_{}2017.json": {},
        }
    ),
    "LabelMe": for_both(
        {"{}/a.png": PHOTO, "{}/b.png": PHOTO, "{}/a.json": labelme(points=CORNERS)}
    ),
    "LabelMe boxes": for_both(
        {"{}/a.png": PHOTO, "{}/a.json": labelme(shape_type="rectangle", points=CORNERS[2::-2])}
    ),
    "LabelMe masks": for_both(
        {
            "{}/a.png": PHOTO,
            "{}/a.json": labelme(shape_type="mask", points=CORNERS[::2], mask=bitmap()),
        }
    ),
    "YOLO": for_both(
        {"images/{}/a.png": PHOTO, "labels/{}/a.txt": YOLO, "data.yaml": "names:\n  0: square"}
    ),
    "Roboflow YOLO": for_both(
        {"{}/images/a.png": PHOTO, "{}/labels/a.txt": YOLO, "data.yaml": "names: ['square']"},
        ("train", "valid"),
    ),
    "YOLO's own splits": {
        **for_both({"images/{}_a/a.png": PHOTO, "labels/{}_a/a.txt": YOLO}, ("train", "val", "x")),
        "data.yaml": "path: /far\ntrain: [images/train_a]\nval: ../images/val_a\nnames: [square]",
    },
    "dated folders": for_both(
        {"images/{}2017/a.png": PHOTO, "labels/{}2017/a.txt": YOLO, "classes.txt": "square"}
    ),
    "mmsegmentation": for_both(
        {"img_dir/{}/a.png": PHOTO, "ann_dir/{}/a.png": indexed(), **LISTED}
    ),
    "PaddleSeg": for_both(
        {
            "images/{} 1.png": PHOTO,
            "annotations/{} 1.png": indexed(),
            "{}.txt": "images/{0} 1.png annotations/{0} 1.png".format,
            **LISTED,
        }
    ),
    "labelme2voc": for_both(
        {
            **VOC,
            "SegmentationClass/{}1.npy": "",
            "SegmentationClassPNG/{}1.png": indexed(),
            "class_names.txt": "background\nsquare",
        }
    ),
    "red channel": for_both({"{}/a.png": PHOTO, "{}/a_mask.png": in_channels(1, 0, 0), **LISTED}),
    "alpha": for_both({"{}/a.png": PHOTO, "{}/a_mask.png": in_channels(0, 0, 0, 255), **LISTED}),
    "swapped palette": {
        **for_both({"{}/a.png": PHOTO, **LISTED}),
        "train/a_mask.png": indexed(),
        "val/a_mask.png": indexed(1 - MASK, [128, 0, 0, 0, 0, 0]),
    },
    "optimized gray": {
        **for_both({"{}/a.png": PHOTO, **LISTED}),
        "train/a_mask.png": indexed(1 - MASK, [1, 1, 1, 0, 0, 0]),
        "val/a_mask.png": Image.fromarray(MASK),
    },
    "YOLO lists": for_both(
        {
            "images/{}1.png": PHOTO,
            "labels/{}1.txt": YOLO,
            "{}.txt": "./images/{}1.png".format,
            "classes.txt": "square",
        }
    ),
}


def export(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(root / name)
        else:
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


@pytest.mark.parametrize("form", FORMS)
def test_an_export_is_read_with_its_names_and_parts(form, tmp_path, capsys):
    task = Segment(data=export(tmp_path, FORMS[form]))
    training, validation, metadata = task.read_training(0)
    assert metadata["class_names"] == NAMES
    assert f"Reading {tmp_path} as " in capsys.readouterr().err
    again = task.read_validation("", json.loads(json.dumps(metadata)))
    for examples, word in [(training, "train"), (validation, "val"), (again, "val")]:
        (pair,) = examples.items
        assert word in str(pair.image.relative_to(tmp_path)).lower()
        assert examples.at(0)[1].tolist() == MASK.tolist()


def test_pascals_own_folder_has_its_own_names_and_void(tmp_path):
    colors = np.uint8([[0, 0, 0], [192, 128, 128], [224, 224, 192]])
    files = for_both({**VOC, "SegmentationClass/{}1.png": Image.fromarray(colors[None])})
    files |= for_both({"JPEGImages/{}1.jpg": Image.new("RGB", (3, 1))})
    export(tmp_path / "VOCdevkit/VOC2012", files)
    training, _, metadata = Segment(data=tmp_path).read_training(0)
    assert training.at(0)[1].tolist() == [[0, 15, 255]]
    assert metadata["class_names"][15] == "person"


def test_cityscapes_gives_the_ids_of_its_benchmark(tmp_path):
    files = {
        "leftImg8bit/{0}/ulm/{0}_0_leftImg8bit.png": Image.new("RGB", (4, 1)),
        "gtFine/{0}/ulm/{0}_0_gtFine_labelIds.png": Image.fromarray(np.uint8([[7, 26, 0, 33]])),
        "gtFine/{0}/ulm/{0}_0_gtFine_color.png": PHOTO,
        "gtFine/{0}/ulm/{0}_0_gtFine_polygons.json": {},
    }
    export(tmp_path, for_both(files, ("train", "val", "test")))
    training, validation, metadata = Segment(data=tmp_path).read_training(0)
    assert (len(training), len(validation)) == (1, 1)
    assert training.at(0)[1].tolist() == [[0, 13, 255, 18]]
    assert metadata["class_names"][13::5] == ["car", "bicycle"]


def test_a_yolo_file_that_validates_on_its_training_images_holds_some_out(tmp_path):
    photos = {f"images/all/{n}.png": Image.new("L", (24, 16), n) for n in range(5)}
    labels = {f"labels/all/{n}.txt": YOLO for n in range(5)}
    export(tmp_path, photos | labels | {"a.yaml": "train: images/all\nval: images/all\nnames: [x]"})
    training, validation, _ = Segment(data=tmp_path / "a.yaml").read_training(0)
    assert sorted(training.keys + validation.keys) == [f"all/{n}" for n in range(5)]


def test_small_objects_lie_on_top_and_a_bare_box_is_ignored(tmp_path):
    content = coco(["a.png", "b.png"], OUTLINE)
    content["categories"].append({"id": 10, "name": "all"})
    whole = {"category_id": 10, "segmentation": [[0, 0, 12, 0, 12, 16, 0, 16]], "area": 192}
    content["annotations"] += [
        {"image_id": 0, **whole},
        {"image_id": 0, "category_id": 3, "bbox": [22, 0, 2, 16]},
    ]
    export(tmp_path, {"a.png": PHOTO, "b.png": PHOTO, "train.json": content, "val.json": content})
    training, _, metadata = Segment(data=tmp_path).read_training(0)
    assert metadata["class_names"] == [*NAMES, "all"]
    assert training.at(0)[1][8].tolist() == [2] * 8 + [1] * 12 + [0] * 2 + [255] * 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images/a.png": PHOTO, "masks/a.jpg": Image.fromarray(MASK * 3)}, "is a JPEG"),
        ({"images/a.png": PHOTO, "masks/a.jpg": Image.fromarray(MASK * 120)}, "is a JPEG"),
        (
            {"images/a.png": PHOTO, "labels/a.txt": "0 .5 .5 .1 .1"},
            "no polygons or masks: it has only boxes",
        ),
        ({"images/a.png": PHOTO, "labels/a.txt": "0 8 4 20 4 20 12"}, "x and y from 0 to 1"),
        ({"images/a.png": PHOTO, "all.json": coco(["a.png"], [])}, "no polygons"),
        ({"a.png": PHOTO, "all.json": coco(["a.png"], OUTLINE, width=9, height=9)}, "says 9×9"),
        ({"a.png": PHOTO, "a.json": {"shapes": [{"label": None}]}}, "has no name"),
        (
            {"a.png": PHOTO, "a.txt": "0 .5 .5 .5 .5 .4 .4", "a.yaml": "kpt_shape: [1, 2]"},
            "only key",
        ),
        (
            {"a.png": PHOTO, "a.json": labelme(points=(np.array(CORNERS) / 24).tolist())},
            "normalized",
        ),
        ({"a.png": PHOTO, "a.json": labelme(points=(np.array(CORNERS) * 4).tolist())}, "outside"),
        (
            {"a.png": PHOTO, "a.json": labelme(points=CORNERS), "b.png": PHOTO}
            | {"b.json": labelme(points=CORNERS, label="Square")},
            "both 'Square' and 'square'",
        ),
        ({"a.png": PHOTO, "project.json": []}, "Export the labels as COCO"),
        ({"a.png": PHOTO, "annotations.xml": "<annotations><track/></annotations>"}, "for images"),
        ({"a.png": PHOTO}, "needs the folders images and masks, or an export"),
    ],
)
def test_what_cannot_be_read_is_named(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        Segment(data=export(tmp_path, files)).read_training(0)

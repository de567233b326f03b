"""Exports with the side files, wrappers and stale paths that they have in practice."""

import json
import struct

import numpy as np
import pytest
from PIL import Image

from hornwork import UserError
from hornwork.data.formats import detection, rules
from hornwork.data.tables import split_column, table_files
from hornwork.tasks import Classify
from hornwork.tasks.classify_audio import sounds
from hornwork.tasks.shared import labeled_images

POLYGON = "0 .1 .1 .5 .1 .5 .5"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.fromarray(np.zeros((20, 20), "uint8")).save(root / name)
        else:
            (root / name).write_text(text)
    return root


def read(data):
    """Return the images of each split, and the classes."""
    dataset = detection.for_segmentation(str(data))
    training, validation = (dataset.read(x) if x else [] for x in dataset.splits)
    assert all(x.image.is_file() for x in [*training, *validation])
    stems = [[x.image.stem for x in split] for split in (training, validation)]
    return *stems, rules.class_names(training)[1:]


def yolo(labels="labels"):
    parts = {"train": "a", "val": "b", "test": "c"}.items()
    return {f"images/{x}/{y}.png": None for x, y in parts} | {
        f"{labels}/{x}/{y}.txt": POLYGON for x, y in parts
    }


def coco(name):
    annotation = {"image_id": 1, "category_id": 1, "segmentation": [[1, 1, 9, 1, 9, 9]]}
    images, categories = [{"id": 1, "file_name": name}], [{"id": 1, "name": "cat"}]
    return json.dumps({"images": images, "annotations": [annotation], "categories": categories})


@pytest.mark.parametrize(
    "files",
    [
        yolo() | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [cat]"},
        yolo() | {"data.yaml": "train: images/train\nval: images/valid\nnames: [cat]"},
        yolo() | {"data.yaml": "names: my.names", "my.names": "cat"},
        yolo() | {"labels/train/classes.txt": "cat"},
        yolo() | {"classes.txt": "cat", "runs/segment/val_batch0_labels.jpg": None},
        yolo("annotations") | {"data.yaml": "names: [cat]"},
        {"train/a.png": None, "train/_annotations.coco.json": coco("a.png")}
        | {"valid/b.png": None, "valid/_annotations.coco.json": coco("b.png")}
        | {"dataset-metadata.json": "{}"},
        {"train2017/a.png": None, "annotations/train_coco.json": coco("a.png")}
        | {"val_images/b.png": None, "annotations/val_coco.json": coco("b.png")},
    ],
)
@pytest.mark.parametrize("wrapper", ["", "archive/export"])
def test_splits_and_classes_are_found(files, wrapper, tmp_path):
    write(tmp_path / wrapper, files)
    assert read(tmp_path) == (["a"], ["b"], ["cat"])


def test_a_yaml_file_apart_from_its_dataset(tmp_path):
    settings = "path: ..\ntrain: images/train\nval: images/val\nnames: [cat]"
    write(tmp_path, yolo() | {"cfg/pets.yaml": settings})
    assert read(tmp_path / "cfg/pets.yaml") == (["a"], ["b"], ["cat"])


def test_cvat_frames_have_no_extension_and_a_holdout_does_not_train(tmp_path):
    shape = '<polygon label="cat" points="1,1;9,1;9,9"/>'
    images = [f'<image id="0" name="{x}" subset="{x}">{shape}</image>' for x in ("a", "holdout")]
    files = {"annotations.xml": f"<annotations>{''.join(images)}</annotations>"}
    write(tmp_path, files | {"images/a/a.PNG": None, "images/holdout/holdout.PNG": None})
    assert read(tmp_path) == (["a"], [], ["cat"])


def test_a_stray_point_does_not_hide_a_rectangle(tmp_path):
    points = [[1, 1], [9, 1], [9, 9], [1, 9]]
    kinds = ["point", "quadrilateral", "rectangle"]
    shapes = [{"label": x, "shape_type": x, "points": points} for x in kinds]
    write(tmp_path, {"a.png": None, "a.json": json.dumps({"shapes": shapes})})
    assert read(tmp_path)[2] == kinds[1:]


@pytest.mark.parametrize("folder", ["skin_images_part_", "clinic"])
def test_a_named_label_column_precedes_folders(folder, tmp_path):
    table = "image_id,dx,age\na,mel,30\nb,nv,40"
    write(tmp_path, {f"{folder}1/a.png": None, f"{folder}2/b.png": None, "meta.csv": table})
    layout = labeled_images.dataset_format(Classify(data=tmp_path, label_column="dx"))
    entries = layout.files_in(layout.find(str(tmp_path)).training)
    assert [x.class_name for x in entries] == ["mel", "nv"]
    if folder != "clinic":
        with pytest.raises(UserError, match="--label_column"):
            labeled_images.dataset_format(Classify(data=tmp_path)).find(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "values"),
    [("split", "train dev eval"), ("split_name", "train eval test"), ("Usage", "Training val")],
)
def test_both_kinds_of_table_agree_on_the_splits(name, values, save):
    path = save("a.csv", f"x,{name}\n" + "".join(f"1,{x}\n" for x in values.split()))
    table = table_files.read_full_table(path, {"": "x"}, "")
    parts = split_column.divide(table, split_column.find(table, []))
    assert [x.lines.tolist() for x in parts] == [[2], [3]]
    assert split_column.of_files(path, table.header, table.column)[1][:2] == ["train", "val"]


@pytest.mark.parametrize("name", ["train.parquet", "data/train.csv"])
def test_a_side_text_file_is_not_the_table(name, tmp_path):
    write(tmp_path, {name: "", "labels.txt": "cat"})
    assert table_files.find_splits(tmp_path).training == tmp_path / name


def test_junk_after_a_finished_wav_is_no_sound(tmp_path):
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, 8000, 16000, 2, 16)
    body = b"WAVE" + form + struct.pack("<4sI", b"data", 1600) + b"\1\2" * 800
    (tmp_path / "a.wav").write_bytes(struct.pack("<4sI", b"RIFF", len(body)) + body + b"\xff" * 99)
    assert len(sounds.decode(tmp_path / "a.wav")[0]) == 800


def test_darknet_keys_keep_their_folder(tmp_path):
    files = {"obj_train_data/a.png": None, "obj_train_data/a.txt": POLYGON}
    write(tmp_path, files | {"obj_test_data/b.png": None, "train.txt": "data/obj_train_data/a.png"})
    dataset = detection.for_segmentation(str(tmp_path))
    assert [x.key for x in dataset.read(dataset.splits.training)] == ["obj_train_data/a"]

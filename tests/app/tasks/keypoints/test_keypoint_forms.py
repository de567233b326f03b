"""YOLO's and LabelMe's keypoints, against values worked out on paper for a 40 × 20 image."""

import json

import numpy as np
import pytest
from PIL import Image

from hornwork.core.errors import UserError
from hornwork.tasks import Keypoints
from hornwork.tasks.keypoints.poses import mirror_order
from tests.app.tasks.keypoints.tiny import write_poses

BOX = [10, 5, 20, 10]
LINE = "0 .5 .5 .5 .5 .25 .5 2 .5 .75 1 0 0 0"


def write(root, image, label, text):
    for split in ("train", "val"):
        picture, labels = (root / x.format(split) for x in (image, label))
        for path in (picture, labels):
            path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 20)).save(picture)
        labels.write_text(text)
    return Keypoints(data=root)


def yolo(root, line=LINE, settings="kpt_shape: [3, 3]"):
    (root / "data.yaml").write_text(settings)
    return write(root, "images/{}/a.png", "labels/{}/a.txt", f"{line}\r\n\r\n")


def shape(label, *points, group=None):
    kind = "point" if len(points) == 1 else "rectangle"
    return {"label": label, "points": points, "shape_type": kind, "group_id": group}


def labelme(root, *shapes):
    content = {"shapes": shapes, "imageWidth": 40, "imageHeight": 20}
    return write(root, "{}/a.png", "{}/a.json", json.dumps(content))


@pytest.mark.parametrize(
    ("line", "columns", "second"), [(LINE, 3, 1), ("0 .5 .5 .5 .5 .25 .5 .5 .75 -1 -1", 2, 2)]
)
def test_yolo_normalized_coordinates_become_pixels(line, columns, second, tmp_path, capsys):
    training, validation, _ = yolo(tmp_path, line, f"kpt_shape: [3, {columns}]").read_training(0)
    for (instance,) in (training.labeled, validation.labeled):
        np.testing.assert_allclose(instance.box, BOX)
        assert instance.keypoints.tolist() == [[10, 10, 2], [20, 15, second], [0, 0, 0]]
    assert "as YOLO" in capsys.readouterr().err


@pytest.mark.parametrize(
    "more", ["flip_idx: [2, 1, 0]", "kpt_names: {0: [left_ear, no, right_ear]}"]
)
def test_a_flip_swaps_what_yolo_pairs(more, tmp_path):
    *_, metadata = yolo(tmp_path, settings=f"kpt_shape: [3, 3]\n{more}").read_training(0)
    assert mirror_order(metadata["keypoint_names"]) == [2, 1, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"settings": "names: [dog]"}, "kpt_shape"),
        ({"settings": "kpt_shape: [3, 3]\nflip_idx: [0]"}, "one entry for each"),
        ({"line": "0 .5 .5 .5 .5"}, "line 1: expected 14 numbers"),
        ({"line": "1" + LINE[1:]}, "no class with the id 1"),
        ({"line": LINE.replace(".75", "15")}, "from 0 to 1"),
        ({"line": LINE.replace(".75", "nan")}, "line 1 needs x, y"),
    ],
)
def test_bad_yolo_names_its_cause(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        yolo(tmp_path, **changes).read_training(0)


def test_labelme_groups_are_instances(tmp_path):
    task = labelme(
        tmp_path,
        shape("tail", [12, 6], group=1),
        shape("dog", [30, 15], [10, 5], group=1),
        shape("tail", [2, 3], group=2),
        shape("nose", [8, 9], group=2),
    )
    training, _, metadata = task.read_training(0)
    assert metadata["keypoint_names"] == ["nose", "tail"]
    assert [(x.box.tolist(), x.keypoints.tolist()) for x in training.labeled] == [
        (BOX, [[0, 0, 0], [12, 6, 2]]),
        ([2, 3, 6, 6], [[8, 9, 2], [2, 3, 2]]),
    ]
    labelme(other := tmp_path / "other", shape("tail", [1, 2]))
    (instance,) = task.read_validation(str(other), metadata).labeled
    assert instance.keypoints.tolist() == [[0, 0, 0], [1, 2, 2]]
    labelme(other, shape("Tail", [1, 2]))
    with pytest.raises(UserError, match="'Tail', which training lacks"):
        task.read_validation(str(other), metadata)


@pytest.mark.parametrize("more", [[shape("nose", [3, 4])], [shape("dog", [0, 0], [5, 5])] * 2])
def test_labelme_instances_that_cannot_be_told_apart_are_refused(more, tmp_path):
    with pytest.raises(UserError, match="group id"):
        labelme(tmp_path, shape("nose", [1, 2]), *more).read_training(0)


@pytest.mark.parametrize(
    ("point", "message"),
    [
        (shape(None, [1, 2]), "has no name"),
        (shape(" ", [1, 2]), "has no name"),
        (shape("a", [1, None]), "needs x, y"),
    ],
)
def test_a_bad_labelme_point_is_refused(point, message, tmp_path):
    with pytest.raises(UserError, match=message):
        labelme(tmp_path, point).read_training(0)


def test_coco_files_come_before_labels_beside_the_images(tmp_path):
    for image in list(write_poses(tmp_path).rglob("*.png")):
        image.with_suffix(".txt").write_text(LINE)
        image.with_suffix(".json").write_text("{}")
    assert len(Keypoints(data=tmp_path).read_training(0)[0]) == 24

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pycocotools.coco import COCO

import hornwork
from hornwork import UserError
from hornwork.tasks import Keypoints
from hornwork.tasks.base import resolve
from hornwork.tasks.keypoints.heatmaps import Heatmaps
from hornwork.tasks.keypoints.poses import into_crops, mirror_order
from hornwork.tasks.keypoints.scores import pose_scores
from hornwork.training import inference
from tests.app.examples import assert_serves, predict_images
from tests.app.tasks.keypoints.tiny import write_poses


def test_the_saved_model_equals_predict(runs, tiny_tasks, tmp_path):
    run, data = runs("keypoints"), tiny_tasks["keypoints"].data
    request, records = predict_images(run, f"{data}/val", tmp_path)
    expected = [list(x["instances"][0]["keypoints"].values()) for x in records]
    assert_serves(run, request, expected)


def rewrite(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_flip_swaps_left_and_right_with_their_labels():
    keypoints = np.array([[[4, 3, 2], [2, 1, 2], [0, 0, 0]]])
    mirror = np.array([[[-1, 0, 9], [0, 1, 0]]])
    nose, left, right = into_crops(
        keypoints, mirror, mirror_order(["nose", "left_eye", "right_eye"])
    )[0]
    assert (nose.tolist(), right.tolist(), left[2]) == ([5, 3, 2], [7, 1, 2], 0)


def test_sides_are_found_however_they_are_spelled():
    names = [
        "LHip",
        "RHip",
        "ear.R",
        "ear.L",
        "Left Eye",
        "Right Eye",
        "rightpaw",
        "leftpaw",
        "lip",
    ]
    assert mirror_order(names) == [1, 0, 3, 2, 5, 4, 7, 6, 8]
    with pytest.raises(UserError, match="'left_ear' has no partner"):
        mirror_order(["left_ear", "right_eye"])


@pytest.mark.parametrize("size", [64, (96, 64)])
def test_augmented_targets_lie_on_their_dots(size, tiny_tasks):
    task = Keypoints(data=tiny_tasks["keypoints"].data, image_size=size, flip=True, shear=0.2)
    examples, _, metadata = task.read_training(0)
    crops, points, weights = task.training_batch(
        examples, np.arange(24), np.random.default_rng(0), metadata
    )
    rows, joints = np.nonzero(weights)
    x, y = np.round((points[rows, joints] + 0.5) * 4 - 0.5).astype(int).T
    assert len(rows) > 60
    assert crops[rows, y, x, joints].min() > 200


def test_heatmaps_lead_back_to_the_images_coordinates():
    heatmaps = Heatmaps(64, 1.25, 4, 2.0, 1.0, flip_average=True)
    keypoints = np.array([[[130.3, 71.7, 2], [101.0, 90.2, 1]]])
    maps = heatmaps.maps([[90, 50, 50, 60]]).numpy()
    upright = heatmaps.encoder(heatmaps.targets(into_crops(keypoints, maps, [0, 1]))[0]).numpy()
    crop = np.arange(64.0)[None, None, :, None]

    def network(_, x):
        return upright if x[0, 0, 0, 0] == 0 else upright[:, :, ::-1, ::-1]

    predicted = heatmaps.predict(network, None, crop, ["left", "right"])
    located = heatmaps.locate(inference.call, predicted, maps)
    np.testing.assert_allclose(located[..., :2], keypoints[..., :2], atol=0.1)


def test_scores_on_paper(tiny_tasks):
    examples = tiny_tasks["keypoints"].read_training(0)[1]
    predicted = np.stack([x.keypoints for x in examples.labeled])
    assert set(pose_scores(examples, predicted, "abc", ()).values()) == {1}
    predicted[..., 0] += [0, 3.3, 3.5]  # 0.2 of the box is 3.4.
    scores = pose_scores(examples, predicted, "abc", (0.2, 0.2, 0.2))
    # OKS is (1 + exp(−3.3² / 81.6) + exp(−3.5² / 81.6)) / 3 = 0.912, above 9 of 10 thresholds.
    assert (scores["pck"], scores["pck/c"], scores["oks_ap"]) == pytest.approx((2 / 3, 0, 0.9))


def test_results_are_cocos_and_equal_the_saved_model(runs, tiny_tasks, tmp_path):
    listing = f"{tiny_tasks['keypoints'].data}/val.json"
    records = hornwork.predict(runs("keypoints"), listing, output=tmp_path)
    truth = COCO(listing)
    results = truth.loadRes(str(tmp_path / "results.json")).dataset["annotations"]
    assert [(x["image_id"], x["category_id"]) for x in results] == [(0, 7), (1, 7), (2, 7)]
    predicted = np.reshape([x["keypoints"] for x in results], (3, 3, 3))
    labels = np.reshape([x["keypoints"] for x in truth.dataset["annotations"]], (3, 3, 3))
    np.testing.assert_allclose(predicted[..., :2], labels[..., :2], atol=1.5)
    assert Image.open(records[0]["picture"]).size == (21, 18)

    served = tf.saved_model.load(str(runs("keypoints") / "saved_model"))
    pixels = np.stack([Image.open(x["input"]) for x in records])
    boxes = np.float32([x["instances"][0]["box"] for x in records])
    np.testing.assert_allclose(served.serve_boxes(pixels, boxes), predicted, atol=1e-3)


def test_one_file_is_split_by_image_and_crowds_are_left_out(tmp_path):
    root = write_poses(tmp_path)
    shutil.rmtree(root / "val")
    (root / "val.json").unlink()
    (root / "train").rename(root / "images")
    path = (root / "train.json").rename(root / "people.json")

    def add_people(content):
        people = content["annotations"]
        people += [*people, {**people[0], "iscrowd": 1}, {**people[0], "keypoints": [0] * 9}]

    rewrite(path, add_people)
    task = resolve(Keypoints(data=root))
    training, validation, metadata = task.read_training(0)
    assert (len(training), len(validation), len(validation.items)) == (38, 10, 5)
    assert task.read_validation("", metadata).items == validation.items


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x["images"][1].update(width=18, height=21), r"<i>1\.png is 21×18 upright"),
        (lambda x: x["images"][1].update(width=float("inf")), "val.json is not a COCO.*infinity"),
        (lambda x: x["images"][1].update(file_name="gone.png"), r"gone\.png"),
        (lambda x: x["annotations"][1]["keypoints"].pop(), r"\(id 1\) has 8 keypoint values"),
        (lambda x: x["annotations"][1].update(image_id=9), "unknown image_id 9"),
        (lambda x: x["annotations"][1].update(area=float("nan")), r"\(id 1\) has the area nan"),
        (lambda x: x["annotations"][1].update(area="n/a"), r"\(id 1\) has a value that is not"),
        (lambda x: x["annotations"][1].update(bbox=[1, 2]), "needs a bbox"),
        (
            lambda x: x["annotations"][1].update(keypoints=[0.2, 0.3, 2] * 3),
            "seem to be normalized",
        ),
        (lambda x: x["annotations"][1].update(keypoints=[90, 3, 2] * 3), "outside its image"),
        (lambda x: x["annotations"].clear(), "no annotations at all"),
    ],
)
def test_bad_records_are_named(change, message, tmp_path):
    rewrite(write_poses(tmp_path) / "val.json", change)
    with pytest.raises(UserError, match=message):
        Keypoints(data=tmp_path, check_files=True).read_training(0)


def test_keypoints_in_another_order_are_matched_by_name(tmp_path):
    task = Keypoints(data=write_poses(tmp_path))
    before = task.read_training(0)[1].labeled[0].keypoints
    rewrite(tmp_path / "val.json", lambda x: x["categories"][0]["keypoints"].reverse())
    assert task.read_training(0)[1].labeled[0].keypoints.tolist() == before[::-1].tolist()


def test_an_export_without_boxes_gets_them_from_its_points_and_all_of_a_crowd_counts(tmp_path):
    poses = [[3 * n, 0, 2, 3 * n + 2, 4, 2, 50, 50, 0] for n in range(40)]
    records = [{"image_id": 1.0, "category_id": "7", "keypoints": x} for x in [*poses, [0] * 9]]
    content = {
        "images": [{"id": "1", "file_name": "a.png"}],
        "annotations": records,
        "categories": [{"id": 0, "name": "all"}, {"id": 7, "keypoints": list("abc")}],
    }
    for split in ("train", "valid", "test"):
        (tmp_path / split).mkdir()
        Image.new("L", (120, 8)).save(tmp_path / split / "a.png")
        (tmp_path / split / "_annotations.coco.json").write_text(json.dumps(content))
    _, validation, _ = Keypoints(data=tmp_path).read_training(0)
    assert [x.box.tolist() for x in validation.labeled] == [[3 * n, 0, 2, 4] for n in range(40)]
    perfect = np.stack([x.keypoints for x in validation.labeled])
    assert pose_scores(validation, perfect, "abc", ())["oks_ap"] == pytest.approx(1)

import dataclasses
import json
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import hornwork
from hornwork.data.images.augment import Augmentation, draw_maps
from hornwork.flags.fields import FlagError
from hornwork.tasks import Classify
from hornwork.tasks.classify import distortions, mixing
from hornwork.training import inference
from hornwork.training.devices.on_tensorflow import BackendDevices
from tests.app.examples import COLOURS, assert_serves, predict_images
from tests.support import assert_close, python


def by_name(record):
    return sorted(record["classes"], key=lambda x: x["class"])


def test_the_saved_model_equals_predict(runs, tiny_tasks):
    run, data = runs("classify"), tiny_tasks["classify"].data
    request, records = predict_images(run, f"{data}/val")
    expected = [[y["probability"] for y in by_name(x)] for x in records]
    assert_serves(run, request, expected)


def test_classes_are_served_by_name(runs, data):
    served = tf.saved_model.load(str(runs("classify") / "saved_model"))
    assert [x.decode() for x in served.class_names().numpy()] == sorted(COLOURS)
    records = hornwork.predict(runs("classify"), data / "val/blé 青")
    assert [record["classes"][0]["class"] for record in records] == ["blé 青"] * 3


@pytest.mark.slow
def test_a_run_with_a_hierarchy_and_every_augmentation(tiny_tasks, data, tmp_path):
    red, green, blue = COLOURS
    path = tmp_path / "tree.csv"
    path.write_text(f"{red},warm\n{green},cold\n{blue},cold\n", encoding="utf-8")
    flags = {"rand_augment": 0.1, "cutout": 0.2, "mixup": 0.2, "cutmix": 0.2, "crop_area": 0.5}
    task = dataclasses.replace(tiny_tasks["classify"], hierarchy=path, **flags)
    scores = hornwork.train(task, tmp_path / "run")
    assert scores["semantic_top1"] == scores["top1"] == 1
    path.unlink()
    best = hornwork.predict(tmp_path / "run", data / "val" / blue)[0]["classes"][0]
    assert (best["class"], best["ancestors"]) == (blue, ["cold"])


def test_flip_average_takes_the_mean_of_both_sides_logits():
    pixels = keras.Input((8, 8, 3))
    top_left = keras.Model(pixels, pixels[:, 0, 0])
    image = np.zeros((1, 8, 8, 3), "uint8")
    image[0, 0, 0], image[0, 0, -1] = (2, 0, 0), (0, 4, 0)
    task = Classify(image_size=8, flip_average=True)
    serve = task.serving(top_left, {"class_names": list("abc")})["serve"].function
    assert_close(serve(inference.call, image)[0], np.exp([1, 2, 0]) / np.exp([1, 2, 0]).sum())


@pytest.mark.parametrize("alphas", [(1.0, 0.0), (0.0, 1.0)])
def test_labels_are_mixed_as_their_pixels_are(alphas):
    shares = np.eye(3, dtype="float32")[np.arange(12) % 3]
    pixels = np.tile(shares[:, None, None], (1, 64, 64, 1))
    mixed, targets = mixing.mix(pixels, shares, *alphas, 12, slice(None), np.random.default_rng(0))
    assert targets.max(axis=1).min() < 0.9
    assert_close(mixed.mean(axis=(1, 2), dtype="float64"), targets)


@pytest.mark.parametrize("size", [1, 3, 4])
def test_every_augmentation_depends_only_on_the_seed_and_the_row(size, tiny_tasks):
    flags = {"rand_augment": 0.5, "cutout": 0.2, "mixup": 1, "cutmix": 1, "color_jitter": 0.2}
    task = dataclasses.replace(tiny_tasks["classify"], **flags)
    examples, _, metadata = task.read_training(0)

    def batch(seed, *part):
        rng = np.random.default_rng(seed)
        return task.training_batch(examples, np.arange(23), rng, metadata, *part)

    for seed in range(3):
        parts = [batch(seed, slice(start, start + size)) for start in range(0, 23, size)]
        np.testing.assert_equal(tuple(map(np.concatenate, zip(*parts, strict=True))), batch(seed))


def test_each_operation_of_rand_augment_gets_its_own_draw():
    image = np.random.default_rng(0).integers(50, 150, (1, 4, 4, 3)).astype("float32")
    results = [x(image, np.float32([[1, 0, 0.25]])).numpy() for x in distortions._operations()]
    mean, gray = image.mean(axis=(1, 2)), image @ [[0.2989], [0.587], [0.114]]
    assert (results[0].min(), results[0].max().round()) == (0, 255)
    assert_close(results[2], np.where(image + 110 < 255, image + 110, 0))
    assert_close(results[3], gray.repeat(3, axis=-1), 1e-3)
    assert_close(results[4], mean + 1.25 * (image - mean))
    assert_close(results[5], image + 255 / 4)
    assert_close(results[6][0, 1, :3], image[0, 1, 1:])
    assert_close(results[7][0, :3, 1], image[0, 1:, 1])
    assert_close(results[8][:, :, 1:], image[:, :, :3])
    assert_close(results[9][:, 1:], image[:, :3])


def test_cutout_and_crops_have_the_size_asked_for():
    rng, black = np.random.default_rng(0), np.zeros((32, 20, 20, 3), "float32")
    distortions.cut_out(black, 0.2, 32, slice(None), rng)
    assert (black[..., 0] > 0).sum(axis=(1, 2)).max() == 16
    maps = draw_maps(Augmentation(shift=0, rotate_degrees=0, zoom=0, crop_area=0.25), 99, 20, rng)
    corners = maps @ np.array([[-0.5, 19.5], [-0.5, 19.5], [1, 1]])
    assert corners.min() >= -0.5 and corners.max() <= 19.5
    assert 0.25 <= np.linalg.det(maps[..., :2]).min() < 0.3


@pytest.mark.slow
def test_a_heavy_penalty_skips_every_block(tiny_tasks, data, tmp_path):
    task = dataclasses.replace(tiny_tasks["classify"], blocks=(1, 1), skip_alpha=20.0, repeats=2)
    with mock.patch.object(
        BackendDevices, "_compile", autospec=True, side_effect=BackendDevices._compile
    ) as compiling:
        scores = hornwork.train(task, tmp_path)
    assert compiling.call_count < task.epochs  # Not once for each validation.
    assert scores["blocks_computed"] == 0
    assert scores["top1"] > 0.95
    on_jax = python("-m", "hornwork", "evaluate", f"--run_dir={tmp_path}", "--json", backend="jax")
    assert json.loads(on_jax.stdout) == pytest.approx(scores, abs=1e-4)
    with pytest.raises(FlagError, match="--skip_alpha needs --backbone=resnet"):
        Classify(backbone="convnet", skip_alpha=0.1)

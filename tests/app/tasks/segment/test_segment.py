import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import hornwork
from hornwork import UserError
from hornwork.tasks import Segment
from hornwork.tasks.base import resolve
from hornwork.tasks.options.images import InferenceOptions
from hornwork.tasks.segment.loss import near_edges, pixel_loss
from hornwork.tasks.shared.whole_images import probabilities
from tests.app.examples import assert_serves, predict_images
from tests.app.tasks.segment.tiny import write_masks
from tests.support import assert_close, normal

IDS = np.array([[0, 1, 2, 255], [2, 1, 0, 0]], "uint8")
COLOURS = np.array([(9, 0, 0), (0, 9, 0), (0, 0, 9), (0, 0, 0)], "uint8")


def test_the_saved_model_equals_predict(runs, tiny_tasks, tmp_path):
    run, data = runs("segment"), tiny_tasks["segment"].data
    request, records = predict_images(run, f"{data}/val", tmp_path)
    expected = [Image.open(x["mask"]) for x in records]
    assert_serves(run, request, expected, lambda x: x.argmax(axis=-1))


def first_mask(root, **flags):
    return Segment(data=root, **flags).read_training(0)[0].arrays([0])[0][1].tolist()


@pytest.fixture
def root(tmp_path):
    for split in ("train", "val"):
        write_masks(tmp_path / split, [IDS])
    return tmp_path


def test_palette_wide_and_color_masks_give_their_ids(root):
    path, palette = root / "train/masks/<i>0.png", Image.fromarray(IDS)
    palette.putpalette(np.random.default_rng(0).bytes(768))
    for mask in (
        palette,
        Image.fromarray(IDS.astype("uint16")),
        Image.fromarray(IDS).convert("RGB"),
    ):
        mask.save(path)
        assert first_mask(root) == IDS.tolist()

    for path in root.glob("*/masks/*"):
        Image.fromarray(COLOURS[np.minimum(IDS, 3)]).save(path)
    with pytest.raises(UserError, match="--colors"):
        first_mask(root)
    table = root / "colors.csv"
    table.write_text("My classes\n\nB;G;R;Name\n0;0;9.0;a\n0;9;0;b\n;;;\n9;0;0;c\n0;0;0;void\n")
    assert first_mask(root, colors=table, ignore_class=3) == IDS.tolist()
    table.write_text("a,9,0,0\nb,0,9,0\nc,0,0,9\n")
    with pytest.raises(UserError, match=r"<i>0\.png.*color \[0, 0, 0\]"):
        first_mask(root, colors=table)


@pytest.mark.parametrize("flags", [{}, {"num_classes": 3}])
@pytest.mark.parametrize("split", ["train", "val"])
def test_an_unknown_id_is_named_with_its_file(root, split, flags):
    write_masks(root / split, [IDS, np.where(IDS == 2, 7, IDS)])
    with pytest.raises(UserError, match=rf"{split}/masks/<i>1\.png.*holds 7"):
        first_mask(root, **flags)


def test_a_mask_must_fit_its_upright_image(root, capsys):
    write_masks(root / "train", [IDS, IDS])
    path, exif = root / "train/images/<i>1.png", Image.Exif()
    exif[0x0112] = 6
    Image.open(path).save(path, exif=exif)
    with pytest.raises(UserError, match=r"masks/<i>1\.png is 4×2, but .* is 2×4 upright"):
        first_mask(root, check_files=True)
    examples = Segment(data=root, check_files=True, skip_bad_files=True).read_training(0)[0]
    assert len(examples.readable()) == 1
    assert "Skipped 1 of 2" in capsys.readouterr().err
    (root / "train/masks/<i>1.png").unlink()
    with pytest.raises(UserError, match=r"<i>1\.png has no mask"):
        first_mask(root)


def test_splits_may_lie_under_images_or_be_drawn(tmp_path):
    source = write_masks(tmp_path / "flat", [np.tile(IDS, (n, 1)) for n in range(1, 6)])
    task = resolve(Segment(data=source))
    training, validation, metadata = task.read_training(0)
    assert (len(training), len(validation)) == (4, 1)
    assert list(task.read_validation("", metadata).items) == list(validation.items)
    for kind in ("images", "masks"):
        for split in ("Training", "valid"):
            shutil.copytree(source / kind, tmp_path / "nested" / kind / split)
    assert list(map(len, Segment(data=tmp_path / "nested").read_training(0)[:2])) == [5, 5]


def test_warping_makes_no_new_id_and_keeps_masks_on_their_pixels(tmp_path):
    write_masks(tmp_path, [np.kron([[0, 7], [7, 0]], np.ones((n, n))) for n in (16, 17)])
    flags = {"rotate_degrees": 45, "zoom": 0.5, "flip": True, "image_size": 32}
    task = Segment(data=tmp_path, num_classes=8, **flags)
    examples, _, metadata = task.read_training(0)
    pixels, labels = task.training_batch(
        examples, np.zeros(8, int), np.random.default_rng(0), metadata
    )
    assert set(np.unique(labels)) == {0, 7, 255}
    assert ((pixels[..., 0] > 110) == (labels == 0))[labels != 255].mean() > 0.99


def test_edges_and_losses_on_paper():
    labels = np.array([[[0, 0, 0, 1, 1, 255, 255]]])
    assert np.ravel(near_edges(labels, 1)).tolist() == [0, 0, 1, 1, 0, 0, 0]
    first = np.array([0.9, 0.8, 0.5, 0.1, 0.4, 0.5, 0.5])
    logits = np.log(np.stack([first, 1 - first], axis=-1))[None, None].astype("float32")
    each = -np.log([0.9, 0.8, 0.5, 0.9, 0.6])
    expected = {
        "cross_entropy": each.mean(),
        "ohem": each[[2, 4]].mean(),
        "edge_ohem": each.mean() + each[2],
        # Both classes' errors, from the largest, times how far each lowers that class's IoU.
        "lovasz": each.mean()
        + np.dot([0.5, 0.4, 0.2, 0.1], [1 / 3, 1 / 6, 1 / 4, 1 / 4]) / 2
        + np.dot([0.5, 0.4, 0.2, 0.1], [1 / 3, 1 / 3, 1 / 12, 1 / 4]) / 2,
    }
    for name, value in expected.items():
        loss = pixel_loss(name, 0.7, 0.1, edge_width=1, weights=None, batch_pixels=7)
        assert_close(loss(labels, logits)[0], value)
    task = Segment(loss="cross_entropy", balance_classes=1)
    balanced = task.objective({"class_pixels": [3, 1]})["loss"]
    assert_close(balanced(labels, logits)[0], (each * [2 / 3, 2 / 3, 2 / 3, 2, 2]).mean())


@pytest.mark.parametrize(("stem", "stride"), [(8, 1), (1, 2)])
def test_the_decoder_starts_from_the_stride_that_is_asked_for(stem, stride):
    task = Segment(backbone="convnet", blocks=(1, 1), stem_stride=stem, decoder_stride=stride)
    model = task.build_model({"class_names": "ab"})
    assert model.get_layer(task.head).strides == (stride, stride)
    assert model(np.zeros((1, 16, 32, 3))).shape == (1, 16, 32, 2)


def test_windows_and_flips_equal_a_loop():
    pixels = normal(1, 5, 7, 3)

    def network(x):
        return tf.cumsum(tf.cumsum(x, axis=1), axis=2)  # It depends on where the window starts.

    def by_loop(x):
        total = np.zeros_like(x)
        for top in (0, 1):
            for left in (0, 3):
                area = np.s_[:, top : top + 4, left : left + 4]
                total[area] += tf.nn.softmax(network(x[area]))
        return total / total.sum(axis=-1, keepdims=True)

    actual = probabilities(InferenceOptions(window=4, flip_average=True), network, 8, 3, pixels)
    assert_close(actual, (by_loop(pixels) + by_loop(pixels[:, :, ::-1])[:, :, ::-1]) / 2)


@pytest.mark.slow
def test_averaging_and_windows_are_exported_and_scored(runs, tiny_tasks, command, tmp_path):
    run = shutil.copytree(runs("segment"), tmp_path / "run")
    with (run / "run.flags").open("a") as flags:
        flags.write("--scales=1,1.5\n--flip_average\n--window=8\n")
    served = tf.saved_model.load(str(hornwork.export(run)))
    folder = f"{tiny_tasks['segment'].data}/val"
    status, output, _ = command("predict", "--run_dir=run", f"{folder}/images", f"{folder}/images")
    records = [json.loads(line) for line in output.splitlines()]
    assert status == 0
    assert (
        len({x["mask"] for x in records}) == len(list(tmp_path.glob("predictions/*_overlay*"))) == 6
    )
    assert "not empty" in command("predict", "--run_dir=run", "--output=predictions", folder)[2]

    masks = np.stack([Image.open(x["mask"]) for x in records])
    pixels = np.stack([Image.open(x["input"]) for x in records])
    assert Image.open(records[0]["mask"]).mode == "P"
    assert np.argmax(served.serve(pixels), axis=-1).tolist() == masks.tolist()
    labels = np.stack([Image.open(x["input"].replace("images/", "masks/")) for x in records])
    accuracy = (masks == labels)[labels != 255].mean()
    assert hornwork.evaluate(run)["pixel_accuracy"] == pytest.approx(accuracy)


def test_each_image_is_scored_at_its_own_size(tmp_path):
    write_masks(tmp_path, [[[0, 0, 1]], np.ones((5, 2))])
    Image.fromarray(np.uint8([[0, 1, 1]])).save(tmp_path / "masks/<i>0.png")
    task, metadata = Segment(data="elsewhere"), {"class_names": ["a", "b", "c"]}
    by_color = keras.Model(x := keras.Input((None, None, 3)), x / 20)
    scores = task.score(by_color, task.read_validation(str(tmp_path), metadata), metadata)
    assert scores["mean_iou"] == pytest.approx((1 / 2 + 11 / 12) / 2)
    assert "iou/c" not in scores

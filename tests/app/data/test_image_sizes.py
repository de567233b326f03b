"""Non-square sizes, the resize modes, and the fast JPEG path of training."""

import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import hornwork
from hornwork.data.images import resizing
from hornwork.data.images.image_set import ImageSet
from hornwork.data.images.layouts import CLASS_FOLDERS
from hornwork.flags import parsing
from hornwork.flags.fields import FlagError, fields_of
from hornwork.tasks import Classify, Generate, Identify
from hornwork.tasks.base import resolve
from tests.app.examples import assert_serves, predict_images

BY_PILLOW = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}
every_mode = pytest.mark.parametrize("mode", BY_PILLOW)


def waves(height, width):
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return np.uint8(127 + 120 * np.stack([np.sin(7 * x), np.sin(5 * y), x * y], axis=-1))


@every_mode
@pytest.mark.parametrize("shape", [(40, 120), (192, 48), (8, 8)])
def test_resizing_equals_pillows(mode, shape):
    pixels = waves(*shape)
    expected = BY_PILLOW[mode](Image.fromarray(pixels), (12, 24), Image.Resampling.BILINEAR)
    actual = resizing.resize(pixels, (24, 12), mode).numpy().astype(int)
    assert np.abs(actual - expected).mean() < (1 if min(shape) > 24 else 3)


@every_mode
@pytest.mark.parametrize("factor", [1, 3, 9, 20])
@pytest.mark.parametrize(("kind", "orientation"), [("RGB", 1), ("RGB", 6), ("L", 1), ("CMYK", 3)])
def test_training_sees_a_jpeg_as_validation_does(mode, factor, kind, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "a").mkdir()
    image = Image.fromarray(waves(32 * factor, 64 * factor)).convert(kind)
    image.save(tmp_path / "a/0.jpg", exif=exif, quality=95)
    examples = ImageSet(CLASS_FOLDERS.files_in(tmp_path), (48, 32), False, mode, fast_jpeg=True)
    trained, _ = examples.augmented(np.array([0]), np.eye(2, 3)[None], np.ones((1, 3)))
    assert np.abs(trained.astype(int) - examples.pixels([0])).mean() < 2.5


def test_training_does_not_alias_a_photograph(tmp_path):
    (tmp_path / "a").mkdir()
    photo = Image.fromarray(load_sample_image("china.jpg")).resize((500, 375))
    photo.save(tmp_path / "a/0.jpg", quality=90)
    examples = ImageSet(CLASS_FOLDERS.files_in(tmp_path), 224, False, fast_jpeg=True)
    trained, _ = examples.augmented(np.array([0]), np.eye(2, 3)[None], np.ones((1, 3)))
    assert np.abs(trained.astype(int) - examples.pixels([0])).mean() < 1.5  # 4.3 with no filter.


@pytest.mark.parametrize(
    ("text", "size"), [("32", 32), ("32,32", 32), ("256,128", (256, 128)), ("256x128", (256, 128))]
)
def test_a_size_is_a_side_or_a_height_and_a_width(text, size):
    values, _ = parsing.parse([f"--image_size={text}"], fields_of(Classify))
    assert Classify(**values).image_size == size


@pytest.mark.parametrize(
    ("cls", "flags"),
    [
        (Classify, {"image_size": (8, 8, 3)}),
        (Classify, {"image_size": (8, 4)}),
        (Generate, {"image_size": (16, 8)}),
        (Identify, {"image_size": (16, 8), "turned_classes": True}),
    ],
)
def test_sizes_that_a_task_cannot_take(cls, flags):
    with pytest.raises(FlagError, match="--image_size"):
        cls(**flags)


@pytest.mark.parametrize("mode", ["pad", pytest.param("crop", marks=pytest.mark.slow)])
def test_the_saved_model_resizes_as_the_run_did(mode, tiny_tasks, data, tmp_path):
    task = dataclasses.replace(tiny_tasks["identify"], image_size=(16, 8), resize=mode, epochs=1)
    hornwork.train(task, tmp_path)
    request, records = predict_images(tmp_path, data / "val")
    embeddings = [x["embedding"] for x in records]
    assert_serves(tmp_path, request, embeddings)
    pixels = resizing.resize(request["images"], (16, 8), mode).numpy()
    np.testing.assert_allclose(hornwork.load(tmp_path)(np.float32(pixels)), embeddings, atol=1e-4)


@pytest.mark.parametrize("name", ["segment", "detect_text", "keypoints", "stylize"])
def test_crops_and_targets_take_a_height_and_a_width(name, tiny_tasks):
    task = resolve(dataclasses.replace(tiny_tasks[name], image_size=(32, 16)))
    examples, _, metadata = task.read_training(0)
    x, *y = task.training_batch(examples, np.arange(2), np.random.default_rng(0), metadata)
    assert x.shape == (2, 32, 16, 3)
    outputs, objective = task.build_model(metadata)(x), task.objective(metadata)
    assert np.isfinite(objective["loss"](y[0], outputs, *y[1:]) if y else outputs).all()

import shutil
import time

import keras
import numpy as np
import pytest
from PIL import Image

import hornwork
from hornwork import UserError
from hornwork.core import console
from hornwork.data import reading
from hornwork.data.images import decoding
from hornwork.data.images.augment import Augmentation, draw_maps, oriented, recolor
from hornwork.data.images.image_set import ImageSet
from hornwork.data.images.layouts import CLASS_FOLDERS
from hornwork.tasks import Classify, Identify
from hornwork.tasks.base import resolve
from tests.app.examples import write_classes

ABC = {"a": (200, 30, 30), "b": (30, 200, 30), "c": (30, 30, 200)}


@pytest.mark.parametrize(
    ("mode", "value", "name", "format", "rgb"),
    [
        ("CMYK", (255, 0, 0, 0), "x.jpg", "JPEG", (0, 255, 255)),
        ("L", 77, "x.png", "PNG", (77, 77, 77)),
        ("1", 1, "x.png", "PNG", (255, 255, 255)),
        ("RGBA", (10, 20, 30, 255), "x.png", "PNG", (10, 20, 30)),
        ("RGBA", (0, 0, 0, 0), "x.png", "PNG", (255, 255, 255)),
        ("I;16", 100 * 257, "x.png", "PNG", (100, 100, 100)),
        ("I;16", 100 * 257, "x.tif", "TIFF", (100, 100, 100)),
        ("I;16", 100 * 257, "x.pgm", "PPM", (100, 100, 100)),
        ("RGB", (10, 20, 30), "x.jpg", "PNG", (10, 20, 30)),
    ],
)
def test_every_kind_gives_the_right_rgb(mode, value, name, format, rgb, tmp_path):
    Image.new(mode, (4, 3), value).save(tmp_path / name, format)
    np.testing.assert_array_equal(decoding.decode(tmp_path / name), np.full((3, 4, 3), rgb))


def test_exif_rotation_is_undone_in_training_and_prediction(tmp_path, runs):
    upright = np.zeros((32, 16, 3), "uint8")
    upright[:16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    root = write_classes(tmp_path / "train", 1, ABC)
    write_classes(tmp_path / "val", 1, ABC)
    Image.fromarray(np.rot90(upright)).save(root / "a/0.jpg", exif=exif, quality=100)
    Image.fromarray(upright).save(root / "a/1.png")
    training, _, _ = Classify(data=tmp_path).read_training(0)
    np.testing.assert_allclose(*training.pixels([0, 1]).astype(int), atol=2)
    records = hornwork.predict(runs("identify"), [root / "a/0.jpg", root / "a/1.png"])
    np.testing.assert_allclose(records[0]["embedding"], records[1]["embedding"], atol=0.02)


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 99)
    Image.new("L", (10, 10)).save(tmp_path / "x.png")
    with pytest.raises(UserError, match="10×10 is over 99"):
        decoding.decode(tmp_path / "x.png")


def test_a_class_missing_from_validation_renumbers_nothing(tmp_path):
    write_classes(tmp_path / "train", 1, ABC)
    write_classes(tmp_path / "val", 1, {x: ABC[x] for x in "ac"})
    task = Classify(data=tmp_path, batch_size=2)
    _, validation, metadata = task.read_training(0)

    by_color = keras.layers.GlobalAveragePooling2D()
    assert validation.labels_among(metadata["class_names"]).tolist() == [0, 2]
    assert task.score(by_color, validation, metadata)["top1"] == 1


def test_a_class_only_in_validation_suits_identify_alone(tmp_path):
    write_classes(tmp_path / "train", 2, {x: ABC[x] for x in "ab"})
    write_classes(tmp_path / "val", 2, ABC)
    with pytest.raises(UserError, match="'c' is in validation but not in training"):
        Classify(data=tmp_path).read_training(0)
    assert Identify(data=tmp_path).read_training(0)[1].class_names == ["a", "b", "c"]


def test_folders_as_people_keep_them(tmp_path):
    train = write_classes(tmp_path / "Train", 1, {"a": ABC["a"], "e\u0301": ABC["b"]})
    write_classes(tmp_path / "Validation", 1, {"\u00e9": ABC["b"]})
    (train / "a/day 1").mkdir()
    (train / "a/<i>0.png").rename(train / "a/day 1/PHOTO.PNG")
    (train / ".ipynb_checkpoints").mkdir()
    for clutter in ("Thumbs.db", "._PHOTO.PNG", "notes.txt"):
        (train / "a" / clutter).write_text("not an image")
    training, validation, metadata = Classify(data=tmp_path).read_training(0)
    assert (len(training), len(validation), metadata["class_names"]) == (2, 1, ["a", "é"])


@pytest.mark.parametrize(
    ("folder", "message"),
    [("train/empty", "empty holds no images"), ("valid", "both val and valid")],
)
def test_bad_layouts(folder, message, data, tmp_path):
    shutil.copytree(data, tmp_path, dirs_exist_ok=True)
    (tmp_path / folder).mkdir()
    with pytest.raises(UserError, match=message):
        Classify(data=tmp_path).read_training(0)


def test_a_seeded_split_is_disjoint_repeatable_and_remembered(tmp_path):
    task = resolve(Identify(data=write_classes(tmp_path / "data", 6, ABC)))

    def keys(examples):
        return {entry.key for entry in examples.entries}

    training, validation, metadata = task.read_training(0)
    assert np.bincount(validation.labels).tolist() == [2, 2, 2]
    assert len(keys(training) | keys(validation)) == len(training) + len(validation) == 18
    assert keys(task.read_training(0)[1]) == keys(validation) != keys(task.read_training(1)[1])
    shutil.copy(tmp_path / "data/a/<i>0.png", tmp_path / "data/a/0 added later.png")
    assert keys(task.read_validation("", metadata)) == keys(validation)
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert keys(task.read_validation(str(moved), metadata)) == keys(validation)


@pytest.mark.parametrize("name", ["train", "valid"])
def test_a_class_may_have_the_name_of_a_split(name, tmp_path):
    write_classes(tmp_path, 3, {"bus": ABC["a"], name: ABC["b"]})
    assert Classify(data=tmp_path).read_training(0)[2]["class_names"] == ["bus", name]


def test_streamed_images_equal_cached_ones(data, monkeypatch):
    cached = Classify(data=data).read_training(0)[0].pixels([5, 0, 20])
    monkeypatch.setattr(reading, "CACHE_BYTES", 0)
    np.testing.assert_array_equal(
        Classify(data=data).read_training(0)[0].pixels([5, 0, 20]), cached
    )


def test_flips_and_orientations_move_pixels_exactly(tmp_path):
    image, rows = np.arange(48, dtype="uint8").reshape(4, 4, 3), np.zeros(8, int)
    (tmp_path / "a").mkdir()
    Image.fromarray(image).save(tmp_path / "a/0.png")
    examples = ImageSet(CLASS_FOLDERS.files_in(tmp_path), 4, skip_bad_files=False)
    flip = Augmentation(shift=0, rotate_degrees=0, zoom=0, flip=True)
    maps = draw_maps(flip, 8, 4, np.random.default_rng(0))
    results, _ = examples.augmented(rows, maps, np.ones((8, 3)))
    assert {x.tobytes() for x in results} == {image.tobytes(), image[:, ::-1].tobytes()}
    maps = oriented(np.tile(np.eye(2, 3), (8, 1, 1)), np.arange(8), 4)
    expected = [np.rot90(side, turns) for side in (image, image[:, ::-1]) for turns in range(4)]
    np.testing.assert_array_equal(examples.augmented(rows, maps, np.ones((8, 3)))[0], expected)


def test_colors_change_as_worked_out_on_paper():
    image = np.uint8([[[90, 30, 0], [200, 200, 200]]])  # Its mean is 120.
    assert recolor(image, np.array([1.5, 1, 1])).tolist() == [[[135, 45, 0], [255] * 3]]
    assert recolor(image, np.array([1, 0.5, 1])).tolist() == [[[105, 75, 60], [160] * 3]]
    assert recolor(image, np.array([1, 1, 0.5])).tolist() == [[[65, 35, 20], [200] * 3]]


def test_threads_hold_no_more_pixels_than_the_limit(tmp_path, monkeypatch):
    write_classes(tmp_path, 8, ABC)  # Of 120 pixels each.
    convert, held, most = decoding.rgb_pixels, [], []

    def slowly(image, white_level):
        held.append(image)
        time.sleep(0.01)
        most.append(len(held))
        held.pop()
        return convert(image, white_level)

    monkeypatch.setattr(decoding, "rgb_pixels", slowly)
    monkeypatch.setattr(decoding, "MAX_PIXELS", 250)
    ImageSet(CLASS_FOLDERS.files_in(tmp_path), 8, skip_bad_files=False).pixels(range(24))
    assert max(most) == 2


def test_a_long_phase_says_how_far_it_is(data, monkeypatch, capsys):
    Classify(data=data, check_files=True).read_training(0)
    assert "Listing" not in capsys.readouterr().err
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 0)
    Classify(data=data, check_files=True).read_training(0)
    said = {x.partition(" [")[0] for x in capsys.readouterr().err.splitlines()}
    assert {"Listing files: 1/?", "Checking files: 1/24", "Checking files: 1/9"} <= said

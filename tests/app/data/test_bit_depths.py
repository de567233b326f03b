"""Images of more than 8 bits, and masks of other depths."""

import dataclasses
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

import hornwork
from hornwork.data.formats.mask_values import to_ids
from hornwork.data.images import decoding, in_graph
from hornwork.tasks import Classify, Segment, registry
from hornwork.tasks.base import resolve
from tests.app.examples import TINY, served

VALUES = np.uint16([[[0, 400, 1023], [600, 3, 5000]]])
SCALED = [[[0, 100, 255], [150, 1, 255]]]


@pytest.mark.parametrize("ending", ["png", "tif", "ppm"])
def test_colors_keep_their_low_bits(ending, tmp_path):
    cv2.imwrite(str(path := tmp_path / f"a.{ending}"), VALUES[..., ::-1])
    assert decoding.decode(path, 1023).tolist() == SCALED
    if ending == "png":
        assert in_graph.decode(path.read_bytes(), 1023).numpy().tolist() == SCALED


def test_a_deep_image_is_turned_upright_and_an_ordinary_one_is_not_scaled(tmp_path):
    exif, path = Image.Exif(), tmp_path / "a.png"
    exif[0x0112] = 6
    for values, expected in [(VALUES[..., 1], [100, 1]), (np.uint8([[40, 3]]), [40, 3])]:
        Image.fromarray(values).save(path, exif=exif)
        assert decoding.decode(path, 1023)[:, 0, 0].tolist() == expected
        assert in_graph.decode(path.read_bytes(), 1023)[:, 0, 0].numpy().tolist() == expected


def stripes(root):
    down = np.tile(np.uint16([400, 600]).repeat(2), (8, 2))
    for name, values in [("down", down), ("across", down.T)]:
        (root / name).mkdir(parents=True)
        for number in range(12):
            cv2.imwrite(str(root / name / f"{number}.png"), values + np.uint16(number))
    return root


def test_the_scale_is_measured_stated_stored_and_served(tmp_path, capsys):
    task, run = Classify(data=stripes(tmp_path / "data"), repeats=4, **TINY), tmp_path / "run"
    assert resolve(dataclasses.replace(task, white_level=4095)).white_level == 4095
    assert hornwork.train(task, run)["top1"] == 1
    assert "use 10 bits, so 1023 is white" in capsys.readouterr().err
    (record,), model = hornwork.predict(run, path := tmp_path / "data/down/0.png"), served(run)
    by_name = {x["class"]: x["probability"] for x in record["classes"]}
    for answer in (
        model.serve_encoded([path.read_bytes()]),
        model.serve_uint16(cv2.imread(str(path), -1)[None, ..., None].repeat(3, -1)),
    ):
        np.testing.assert_allclose(answer[0], [by_name["across"], by_name["down"]], atol=1e-5)


def test_each_task_with_a_white_level_measures_it(tmp_path):
    data, tasks = stripes(tmp_path), map(registry.find, registry.TASKS)
    levels = [resolve(x(data=data)).white_level for x in tasks if hasattr(x, "white_level")]
    assert levels == [1023] * 8


def test_masks_do_not_set_the_scale(tmp_path):
    for name, value in [
        ("images/a.png", 4000),
        ("masks/a.png", 65535),
        ("images/a_mask.png", 65535),
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / name), np.uint16([[value]]))
    assert resolve(Segment(data=tmp_path)).white_level == 4095


def png_of_2_bits():
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", 3, 1, 2, 0, 0, 0, 0)
    parts = header, b"IDAT" + zlib.compress(bytes([0, 0b00011000])), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        (cv2.imencode(".png", np.uint16([[[0] * 3, [1] * 3, [2] * 3]]))[1].tobytes(), [0, 1, 2]),
        (b"P5 3 1 1 " + bytes([0, 1, 1]), [0, 1, 1]),
        (b"P2 3 1 300 0 1 2", [0, 1, 2]),
        (png_of_2_bits(), [0, 1, 2]),
    ],
)
def test_a_mask_keeps_the_ids_that_its_file_holds(content, ids, save):
    found = decoding.read_ids(save("a", content), lambda mask: to_ids(mask, 3, 255, None))
    assert found.tolist() == [ids]


def test_further_pages_are_warned_of(tmp_path, capsys):
    pages = [Image.new("L", (1, 1), n) for n in (7, 9)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert decoding.decode(tmp_path / "a.tif").tolist() == [[[7, 7, 7]]]
    assert "a.tif has several pages" in capsys.readouterr().err

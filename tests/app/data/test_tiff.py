"""TIFF files are read as their tags declare."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from hornwork import UserError
from hornwork.data.images import decoding, white_level

_Y, _X = np.mgrid[:16, :32]
RGB = np.uint8(np.dstack([20 + 3 * _X, 20 + 4 * _Y, 120 - 2 * _X]))
GRAY, DEEP = RGB[..., 0], RGB * np.uint16(257)
AS_GRAY = RGB[..., [0, 0, 0]]
ALPHA = np.uint8(np.select([_X < 12, _X < 20], [0, 102], 255))[..., None]
ON_WHITE = RGB * (ALPHA / 255) + 255 - ALPHA
PALETTE = np.uint16([np.arange(256), np.arange(256)[::-1], np.zeros(256)]) * 257
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
BGR_TAG = "".join(
    f'<Item name="COLORINTERP" sample="{n}" role="colorinterp">{x}</Item>'
    for n, x in enumerate(["Blue", "Green", "Red"])
)


@pytest.fixture
def tiff(tmp_path):
    def write(values, **tags):
        tifffile.imwrite(tmp_path / "a.tif", values, **tags)
        return tmp_path / "a.tif"

    return write


@pytest.mark.parametrize(
    ("values", "tags", "expected"),
    [
        (DEEP.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, RGB),
        (DEEP, {"compression": "lzw", "predictor": True, "byteorder": ">"}, RGB),
        (RGB, {"compression": "zlib", "tile": (16, 16), "bigtiff": True}, RGB),
        (DEEP, BANDS, RGB),
        (255 - GRAY, {"photometric": "miniswhite"}, AS_GRAY),
        (65535 - DEEP[..., 0], {"photometric": "miniswhite"}, AS_GRAY),
        (_X < 9, {"photometric": "miniswhite"}, np.dstack([255 * (_X >= 9)] * 3)),
        (np.uint8(_Y), {"bitspersample": 4}, np.dstack([17 * _Y] * 3)),
        (np.uint16(GRAY / 255 * 4095), {"bitspersample": 12}, AS_GRAY),
        (GRAY, {"colormap": PALETTE}, np.dstack([GRAY, 255 - GRAY, 0 * GRAY])),
        (np.dstack([255 - RGB, 0 * GRAY]), {"photometric": "separated"}, RGB),
        (np.dstack([65535 - DEEP, 0 * GRAY]), {"photometric": "separated"}, RGB),
        (np.dstack([RGB, ALPHA]), {"extrasamples": [2]}, ON_WHITE),
        (np.dstack([DEEP, ALPHA * np.uint16(257)]), {"extrasamples": [2]}, ON_WHITE),
        (np.uint8(np.dstack([RGB * (ALPHA / 255), ALPHA])), {"extrasamples": [1]}, ON_WHITE),
        (np.dstack([GRAY, ALPHA]), {**BANDS, "extrasamples": [2]}, ON_WHITE[..., [0, 0, 0]]),
        (np.dstack([RGB, ALPHA]), {"extrasamples": [0]}, RGB),
        (np.dstack([RGB, GRAY]), {"extrasamples": [2]}, RGB),
        (np.dstack([RGB, RGB]), {"photometric": "rgb", "extrasamples": [0, 0, 0]}, RGB),
        (np.dstack([RGB[..., ::-1], RGB]), {**BANDS, "extratags": [(42112, 2, 0, BGR_TAG)]}, RGB),
        (np.int16(DEEP), {"photometric": "rgb"}, RGB),
        (np.float32(RGB / 255), {"photometric": "rgb"}, RGB),
        (np.float64(RGB), {"photometric": "rgb"}, RGB),
        (np.int16([[-9999, 257]]), {"extratags": [(42113, 2, 0, "-9999")]}, [[[0] * 3, [1] * 3]]),
    ],
)
def test_tags_are_believed(values, tags, expected, tiff):
    is_rounded = np.asarray(expected).dtype.kind == "f"
    np.testing.assert_allclose(decoding.decode(tiff(values, **tags)), expected, atol=is_rounded)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[(x, "jpeg") for x in ("RGB", "YCbCr", "CMYK", "L")],
        *[(x, "tiff_lzw") for x in ("YCbCr", "LAB", "P")],
        ("1", "group4"),
    ],
)
def test_files_that_pillow_writes(mode, compression, tmp_path):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "a.tif", compression=compression)
    np.testing.assert_allclose(decoding.decode(tmp_path / "a.tif"), image.convert("RGB"), atol=5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(orientation, tiff):
    image, tags = Image.fromarray(RGB), {"extratags": [(274, 3, 1, orientation)]}
    ycbcr = np.asarray(image.convert("YCbCr"))
    image.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(decoding.decode(path := tiff(DEEP, **tags)), upright)
    assert decoding.upright_size(path) == upright.size
    ids = decoding.read_ids(tiff(GRAY, **tags), np.asarray)
    np.testing.assert_array_equal(ids, upright.getchannel(0))
    path = tiff(ycbcr, photometric="ycbcr", subsampling=(1, 1), **tags)
    np.testing.assert_allclose(decoding.decode(path), upright, atol=3)


@pytest.mark.parametrize(
    ("values", "tags", "message"),
    [
        (np.dstack([RGB, RGB]), BANDS, "6 bands, and no tag says"),
        (np.int16([[-1000, 400]]), {}, "signed 16-bit values run from -1000 to 400"),
        (np.float32([[0, 3.5]]), {}, "floating-point 32-bit values run from 0 to 3.5"),
        (np.uint32([[0, 70000]]), {}, "unsigned 32-bit values run from 0 to 70000"),
        (np.zeros((30, 30), "uint8"), {}, "30×30 is over 600"),
        (np.zeros((16, 16, 30), "uint8"), {"photometric": "rgb", "planarconfig": 1}, "memory"),
    ],
)
def test_refusals_name_the_cause(values, tags, message, tiff, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 600)
    with pytest.raises(UserError, match=message):
        decoding.decode(tiff(values, **tags))


@pytest.mark.parametrize(
    ("dtype", "tags"),
    [
        *[(x, {}) for x in ("uint16", "int8", "int64", "float32")],
        ("uint8", {"bitspersample": 2}),
        ("uint8", {"photometric": "miniswhite"}),
        ("uint8", {"colormap": PALETTE}),
    ],
)
def test_a_mask_keeps_its_ids_and_palette(dtype, tags, tiff):
    path = tiff(np.array([[0, 1, 2]], dtype), **tags)
    assert decoding.read_ids(path, np.asarray).tolist() == [[0, 1, 2]]
    if "colormap" in tags:
        assert decoding.read_ids(path, lambda x: x.getpalette())[3:6] == [1, 254, 0]


def test_a_color_mask_keeps_its_colors(tiff):
    for values in (RGB, DEEP):
        np.testing.assert_array_equal(decoding.read_ids(tiff(values), np.asarray), RGB)


def test_an_overview_is_no_page(tiff, capsys):
    tiff(RGB[::2, ::2], subfiletype=1)
    np.testing.assert_array_equal(decoding.decode(tiff(RGB, append=True)), RGB)
    assert "pages" not in capsys.readouterr().err


def test_the_white_level_of_signed_values_is_measured(tiff):
    assert white_level.measure(tiff(np.int16([[0, 900]])).parent) == 1023
    assert white_level.measure(tiff(np.float32([[0, 0.5]])).parent) == 0

"""TIFF files, decoded by tifffile and interpreted as their tags declare."""

import functools
import itertools
import math
import re
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from hornwork.core.console import logger

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GRAY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_PILLOW_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB"}
_COLOR_BANDS = {
    **dict.fromkeys((*_GRAY, PHOTOMETRIC.PALETTE), 1),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB), 3),
    PHOTOMETRIC.SEPARATED: 4,
}
_GDAL_COLOR = re.compile(r'sample="(\d+)" role="(?:colorinterp|description)">(red|green|blue)<')
_MIRRORED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (0,), 7: (0, 1), 8: (1,)}  # By orientation.
_BYTES_PER_PIXEL = 8  # Of 16-bit RGBA, the most that other formats hold.
_warn = functools.cache(logger.warning)  # Each message is logged once.


class TiffImage(Image.Image):
    """The upright first page of a TIFF file. As a Pillow image, one band holds its stored values.

    Attributes:
        cost: the number of ordinary pixels that take as much memory to decode.
    """

    format = "TIFF"
    _is_loaded = False

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        pages: Any = tifffile.TiffFile(file, name="").pages
        full_size = (x for x in pages if not (x.is_reduced or x.is_mask))
        page, *others = list(itertools.islice(full_size, 2)) or [pages.first]
        self._file, self._page, self.is_animated = file, page, bool(others) or page.imagedepth > 1
        self._orientation = page.tags.valueof("Orientation", 1)
        self._size = (page.imagewidth, page.imagelength)[:: -1 if self._orientation > 4 else 1]
        self._colors, self._alpha = _choose_bands(page)
        # tifffile widens bands of unequal depths, as in RGB565, to 8 bits.
        self.bits: int = 8 if isinstance(page.bitspersample, tuple) else page.bitspersample
        self.is_float = page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP
        self.cost = max(page.size, math.prod(page.chunks)) * self.bits // (8 * _BYTES_PER_PIXEL)
        self._has_palette = page.photometric == PHOTOMETRIC.PALETTE
        self._mode = "RGB" if self._colors[1:] else "P" if self._has_palette else "L"

    def load(self) -> Any:
        if not self._is_loaded:
            image = Image.fromarray(self.levels) if self.mode == "RGB" else self._stored_ids()
            image.load()
            self.im, self._mode, self.palette = image.im, image.mode, image.palette
            self._is_loaded = True
        return super().load()

    def close(self) -> None:
        vars(self).pop("levels", None)
        super().close()

    def _bands(self) -> np.ndarray:
        """Decode the stored values, as upright (height, width, bands)."""
        page, mirrored = self._page, _MIRRORED_AXES.get(self._orientation, ())
        is_jpeg = page.compression == COMPRESSION.JPEG and page.planarconfig == 1
        if page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel > 1 and not is_jpeg:
            # Only libtiff upsamples chroma. It mirrors orientations 5 to 8 as it does 1 to 4.
            self._file.seek(0)
            values = imagecodecs.tiff_decode(self._file.read(), index=page.index, asrgb=True)
            mirrored = (0, 1) if self._orientation in (6, 8) else ()
        else:
            planes = page.asarray(squeeze=False, maxworkers=1, buffersize=2**24)[:, 0]
            values = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
        values = np.flip(values, mirrored)
        return values.swapaxes(0, 1) if self._orientation > 4 else values

    def _palette(self) -> np.ndarray:
        colors = self._page.colormap.T  # Some writers store 8 bits, against the standard.
        return (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)

    def _stored_ids(self) -> Image.Image:
        ids = self._bands()[..., 0]
        if ids.dtype.kind != "b" or self._has_palette:
            if self.is_float and (ids != ids.round()).any():
                raise ValueError("it holds fractions or NaN, but class ids are whole numbers")
            if ids.dtype != np.uint16:
                ids = ids.astype(np.uint8 if 0 <= ids.min() <= ids.max() <= 255 else np.int32)
        image = Image.fromarray(ids)
        if self._has_palette and image.mode == "L":
            image.putpalette(self._palette()[:256].tobytes())
        return image

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """The gray, RGB or RGBA that a viewer shows, as uint8, or else as unscaled uint16."""
        page, bands = self._page, self._bands()
        colors, white = bands[..., self._colors], 2 ** min(self.bits, 16) - 1
        if self._has_palette:
            return self._palette()[colors[..., 0].astype(np.uint16)]
        if bands.dtype.kind not in "ub" or self.bits > 16:
            colors[(colors == page.nodata) & (page.nodata < 0 or page.nodata > white)] = 0
            colors, white = _unsigned(colors, white, is_nan_declared=math.isnan(page.nodata))
        colors = colors.astype(np.uint8 if white <= 255 else np.uint16, copy=False)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            colors = white - colors
        if white < 255 or page.photometric in _PILLOW_MODES:
            colors, white = _rescaled(colors, white, np.uint8), 255
        if mode := _PILLOW_MODES.get(page.photometric):
            colors = np.asarray(Image.frombytes(mode, self.size, colors.tobytes()).convert("RGB"))
        if self._alpha is not None:
            opaque = 1 if self.is_float else 2 ** min(self.bits, 16) - 1
            if _is_transparency(alpha := bands[..., self._alpha, None], opaque):
                if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
                    straight = colors * (np.float32(opaque) / np.where(alpha, alpha, opaque))
                    colors = np.minimum(straight.round(), white).astype(colors.dtype)
                rgb = np.broadcast_to(colors, (*colors.shape[:2], 3))
                return np.dstack([rgb, _rescaled(alpha, opaque, colors.dtype)])
        return colors if colors.shape[2] > 1 else colors[..., 0]


def _choose_bands(page: Any) -> tuple[list[int], int | None]:
    """Return the indices of the color bands, and that of the band marked as alpha."""
    bands, extras = page.samplesperpixel, page.extrasamples
    if page.photometric not in _COLOR_BANDS:
        name = getattr(page.photometric, "name", page.photometric)
        raise ValueError(f"its color space, {name}, is not supported; save it as RGB or gray")
    count = min(_COLOR_BANDS[page.photometric], bands)
    alpha = next((n for n, kind in enumerate(extras, bands - len(extras)) if kind), None)
    if page.photometric == PHOTOMETRIC.RGB and bands == 4 and not extras:  # As OpenCV writes RGBA.
        alpha = 3
    named = {x: int(n) for n, x in _GDAL_COLOR.findall(page.tags.valueof(42112, "").lower())}
    if len(named) == 3:
        return [named["red"], named["green"], named["blue"]], alpha
    if page.photometric in _GRAY and (count := bands - (alpha is not None)) not in (1, 3):
        raise ValueError(
            f"it has {bands} bands, and no tag says which are red, green and blue; save one or "
            "three bands, as with gdal_translate -b 3 -b 2 -b 1"
        )
    return list(range(count)), alpha


def _unsigned(values: np.ndarray, white: int, is_nan_declared: bool) -> tuple[np.ndarray, int]:
    """Return signed, wide or floating-point values as counts, and the most that they may be."""
    values = np.where(np.isnan(values), 0, values) if is_nan_declared else values
    low, high, is_float = values.min(), values.max(), values.dtype.kind == "f"
    if is_float and low > -1e-3 and high < 1 + 1e-3:
        return _rescaled(values, 1, np.uint8), 255
    if values.dtype.kind != "c" and 0 <= low <= high <= white and (values % 1 == 0).all():
        return values, white
    kind = {"f": "floating-point", "i": "signed", "c": "complex"}.get(values.dtype.kind, "unsigned")
    raise ValueError(
        f"its {kind} {8 * values.itemsize}-bit values run from {low:g} to {high:g}, so black and "
        "white are unknown; rescale all images alike to 0 to 1, or to unsigned 8 or 16 bits"
    )


def _rescaled(values: np.ndarray, top: int, dtype: Any) -> np.ndarray:
    """Stretch the range from 0 to `top` to that of `dtype`."""
    most = np.iinfo(dtype).max
    return (values * np.float32(most / top)).round().clip(0, most).astype(dtype)


def _is_transparency(alpha: np.ndarray, opaque: int) -> bool:
    """Tell alpha from a band such as infrared, which GDAL marks as alpha and which may saturate."""
    share = np.mean((alpha == 0) | (alpha == opaque))
    if share < 1e-3:
        _warn("Ignoring a TIFF band that is marked as alpha but is neither opaque nor clear.")
    elif share < 0.5:
        _warn(
            "A TIFF is mostly translucent, and is put on white. If its alpha is a band such as "
            "infrared, save the images without that band."
        )
    return bool(share >= 1e-3)

"""Bit depths: reading the stored values where Pillow would alter them, and scaling to 8 bits."""

import functools

import cv2
import numpy as np
from PIL import Image

from hornwork.core.console import logger
from hornwork.data.images.tiff import TiffImage

FULL_RANGE = 2**16 - 1
_warn = functools.cache(logger.warning)  # Each message is logged once.


def _stored_as(image: Image.Image) -> tuple[str, int]:
    """Return Pillow's raw mode and a Netpbm file's maximum. Call this before the image loads."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    raw_mode, *others = arguments if isinstance(arguments, tuple) else (arguments,)
    has_maximum = tiles and others and tiles[0].codec_name.startswith("ppm")
    return str(raw_mode), others[-1] if has_maximum else 0


def _is_deep_color(image: Image.Image) -> bool:
    return image.mode in ("RGB", "RGBA") and is_deep(image)


def is_deep(image: Image.Image) -> bool:
    """Return whether the image has more than 8 bits per channel."""
    if isinstance(image, TiffImage):
        return image.bits > 8 and image.levels.dtype == np.uint16
    raw_mode, maximum = _stored_as(image)
    is_deep_color = image.mode in ("RGB", "RGBA") and (";16B" in raw_mode or maximum == FULL_RANGE)
    return is_deep_color or image.mode.startswith(("I", "F"))


def deep_values(image: Image.Image) -> np.ndarray:
    """Return gray, RGB or RGBA values at full depth. Pillow keeps only 8 bits of 16-bit color."""
    if isinstance(image, TiffImage):
        return image.levels
    if not _is_deep_color(image):
        return np.asarray(image)
    file = image.fp  # type: ignore[attr-defined]
    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its 16-bit pixels cannot be decoded")
    return values[..., [2, 1, 0, 3][: values.shape[-1]]]


def in_8_bits(image: Image.Image, white_level: int) -> Image.Image:
    """Scale a 16-bit image so that `white_level`, or the full range if that is 0, becomes 255."""
    if not is_deep(image):
        return Image.fromarray(image.levels) if isinstance(image, TiffImage) else image
    if image.mode == "F":
        raise ValueError("32-bit pixels have no fixed range; save it with 8 or 16 bits")
    values, white = deep_values(image), white_level or FULL_RANGE
    if isinstance(image, TiffImage) and not white_level:
        white = 255 if image.is_float and values.max() <= 255 else min(2**image.bits - 1, white)
    if (largest := np.atleast_3d(values)[..., :3].max()) > white:
        _warn(f"Values above --white_level={white} are clipped.")
    elif not white_level and white == FULL_RANGE and 0 < largest < FULL_RANGE / 16:
        _warn("A 16-bit image is nearly black when 65535 is white. Set --white_level.")
    levels = np.array([white] * 3 + [FULL_RANGE])[: values.shape[2] if values.ndim == 3 else 1]
    scaled = np.round(np.minimum(values * (255 / levels).astype(np.float32), 255))
    return _with_exif_of(image, scaled.astype(np.uint8))


def as_stored(image: Image.Image) -> Image.Image:
    """Return a mask's stored ids, undoing Pillow's rescaling of 2-bit, 4-bit and Netpbm files."""
    raw_mode, maximum = _stored_as(image)
    if _is_deep_color(image):
        values = deep_values(image)[..., :3]
        is_gray = (values == values[..., :1]).all()
        return _with_exif_of(image, values[..., 0] if is_gray else (values >> 8).astype(np.uint8))
    if isinstance(image, TiffImage):
        return image.copy()
    maximum = maximum or {"L;2": 3, "L;4": 15}.get(raw_mode[:3], 0)
    if not maximum or image.mode == "1":
        return image
    stretched_to = FULL_RANGE if image.mode == "I" else 255
    values = np.round(np.asarray(image) * (maximum / stretched_to))
    return _with_exif_of(image, values.astype(np.asarray(image).dtype))


def _with_exif_of(image: Image.Image, values: np.ndarray) -> Image.Image:
    """Return `values` as an image with `image`'s EXIF rotation."""
    result = Image.fromarray(np.ascontiguousarray(values))
    result.info["exif"] = image.getexif().tobytes()
    return result

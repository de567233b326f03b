"""The values that an image file holds, where Pillow would give others, and their scale."""

import functools

import cv2
import numpy as np
from PIL import Image

from hornwork.core.console import logger

FULL_RANGE = 2**16 - 1
_warn = functools.cache(logger.warning)  # Each message is logged once.


def _stored_as(image: Image.Image) -> tuple[str, int]:
    """Pillow's name for the layout in the file, and a Netpbm file's maximum. Ask before a load."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    layout, *others = arguments if isinstance(arguments, tuple) else (arguments,)
    has_maximum = tiles and others and tiles[0].codec_name.startswith("ppm")
    return str(layout), others[-1] if has_maximum else 0


def _is_deep_colour(image: Image.Image) -> bool:
    layout, maximum = _stored_as(image)
    is_deep = layout.endswith((";16B", ";16L", ";16N")) or maximum == FULL_RANGE
    return is_deep and image.mode in ("RGB", "RGBA")


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits for each channel."""
    return image.mode.startswith(("I", "F")) or _is_deep_colour(image)


def deep_values(image: Image.Image) -> np.ndarray:
    """Grey, RGB or RGBA. Of 16-bit colours Pillow keeps only the high byte."""
    if not _is_deep_colour(image):
        return np.asarray(image)
    file = image.fp  # type: ignore[attr-defined]
    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its 16-bit pixels cannot be decoded")
    return values[..., [2, 1, 0, 3][: values.shape[-1]]]


def in_8_bits(image: Image.Image, white_level: int) -> Image.Image:
    """A deep image in which `white_level`, or else the full range, is 255."""
    values = deep_values(image)
    if image.mode == "F" or values.min() < 0 or values.max() > FULL_RANGE:
        raise ValueError("32-bit pixels have no fixed range; save it with 8 or 16 bits")
    white = white_level or FULL_RANGE
    if (largest := np.atleast_3d(values)[..., :3].max()) > white:
        _warn(f"Values above --white_level={white} are cut off.")
    elif not white_level and 0 < largest < FULL_RANGE / 16:
        _warn("A 16-bit image is nearly black on the full range. See --white_level.")
    levels = np.array([white] * 3 + [FULL_RANGE])[: values.shape[2] if values.ndim == 3 else 1]
    scaled = np.round(np.minimum(values * (255 / levels).astype(np.float32), 255))
    return _like(image, scaled.astype(np.uint8))


def as_stored(image: Image.Image) -> Image.Image:
    """For ids. Pillow stretches those of under 8 bits, and those of a Netpbm file's own range."""
    layout, maximum = _stored_as(image)
    if _is_deep_colour(image):
        values = deep_values(image)[..., :3]
        is_grey = (values == values[..., :1]).all()
        return _like(image, values[..., 0] if is_grey else (values >> 8).astype(np.uint8))
    maximum = maximum or {"L;2": 3, "L;4": 15}.get(layout[:3], 0)
    if not maximum or image.mode == "1":
        return image
    stretched_to = FULL_RANGE if image.mode == "I" else 255
    values = np.round(np.asarray(image) * (maximum / stretched_to))
    return _like(image, values.astype(np.asarray(image).dtype))


def _like(image: Image.Image, values: np.ndarray) -> Image.Image:
    """With the rotation that is still to be undone. A TIFF's decoders have undone theirs."""
    result = Image.fromarray(np.ascontiguousarray(values))
    if image.format != "TIFF":
        result.info["exif"] = image.getexif().tobytes()
    return result

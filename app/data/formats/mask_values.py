"""Converting the pixel values of masks to class ids."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from hornwork.data.images import decoding

# Masks are uint8 in memory and on disk, and this value marks ignored pixels.
IGNORED = 255
_VOC_VOID = (224, 224, 192)
_DARKEST_RED = 64  # Pascal VOC's. Below this, a value in the red channel alone is an id.


def _flattened(mask: Image.Image) -> Image.Image:
    """Return the alpha channel of a mask that is drawn in it alone, and any other mask as it is."""
    if mask.mode not in ("RGBA", "LA") or (alpha := mask.getchannel("A")).getextrema()[0]:
        return mask
    values = np.asarray(mask)
    drawn = values[values[..., -1] > 0, :-1]
    return alpha if not drawn.any() or (values[..., :-1] == drawn[0]).all() else mask


def read(path: Path, convert: Callable[[Image.Image], Any]) -> Any:
    """Return `convert` of the upright mask. `convert` raises ValueError to reject the file."""
    return decoding.read_ids(path, lambda mask: convert(_flattened(mask)))


def colors_by_index(mask: Image.Image) -> dict[int, tuple[int, ...]]:
    """Return the color of each value in use, if the mask has a palette or is gray."""
    if mask.mode not in ("P", "L"):
        return {}
    indices, firsts = np.unique(np.asarray(mask), return_index=True)
    colors = np.asarray(mask.convert("RGB")).reshape(-1, 3)[firsts]
    return dict(zip(indices.tolist(), map(tuple, colors.tolist()), strict=True))


def to_ids(
    mask: Image.Image, classes: int, ignore_class: int, colors: Sequence[Sequence[int]] | None
) -> np.ndarray:
    """Return uint8 class ids (height, width). Raise ValueError for a value that is not a class."""
    ids = _by_value(mask) if colors is None else _by_color(mask, colors, ignore_class)
    is_ignored = ids == ignore_class
    if len(unknown := ids[~is_ignored & ((ids < 0) | (ids >= classes))]):
        raise ValueError(
            f"it holds {unknown[0]}, which is neither a class from 0 to {classes - 1} nor "
            f"--ignore_class={ignore_class}"
        )
    return np.where(is_ignored, IGNORED, ids).astype(np.uint8)


def _by_value(mask: Image.Image) -> np.ndarray:
    values = np.asarray(mask)  # For a palette image, these are the palette indices.
    if mask.mode == "F":
        raise ValueError("its pixels are floats, not integers")
    if mask.mode in ("LA", "PA"):
        values = values[..., 0]
    elif values.ndim == 3:
        is_red = values[..., 0].max() < _DARKEST_RED and not values[..., 1:3].any()
        if not is_red and (values[..., :3] != values[..., :1]).any():
            raise ValueError("it is in color, so give the classes' colors with --colors")
        values = values[..., 0]
    return values.astype(np.int32)


def _by_color(mask: Image.Image, colors: Sequence[Sequence[int]], ignore_class: int) -> np.ndarray:
    pixels, shifts = np.asarray(mask.convert("RGB")), np.array([2**16, 2**8, 1], np.int32)
    codes, class_codes = pixels @ shifts, np.array(colors) @ shifts
    order = np.argsort(class_codes)
    ids = order[np.searchsorted(class_codes[order], codes).clip(max=len(class_codes) - 1)]
    is_known = class_codes[ids] == codes
    is_void = np.isin(codes, [shifts @ _VOC_VOID, shifts.sum() * ignore_class])
    if len(unknown := pixels[~is_known & ~is_void]):
        raise ValueError(f"it holds the color {unknown[0].tolist()}, which belongs to no class")
    return np.where(is_known, ids, ignore_class)


def brightness(mask: Image.Image) -> np.ndarray | None:
    """Return a mask's gray levels, or None if it is in color. A JPEG may be slightly off gray."""
    if mask.mode.startswith("I"):
        values = np.asarray(mask)
        return np.where(values == 2**16 - 1, 255, values)
    if mask.mode == "P":
        return np.asarray(mask)
    colors = np.asarray(mask.convert("RGB"), np.int16)
    return None if np.ptp(colors, axis=-1).max() > (32 if is_lossy(mask) else 0) else colors[..., 1]


def is_lossy(mask: Image.Image) -> bool:
    return mask.format in ("JPEG", "MPO")


def is_black_and_white(mask: Image.Image) -> bool:
    """Return whether a mask is black and white, allowing gray edges from JPEG or resizing."""
    if (values := brightness(mask)) is None or values.max() > 255:
        return False
    is_gray = (values > 48) & (values < 208) if is_lossy(mask) else (values > 0) & (values < 255)
    is_light, kernel = (values >= 128).astype(np.uint8), np.ones((7, 7), np.uint8)
    is_edge = cv2.morphologyEx(is_light, cv2.MORPH_GRADIENT, kernel) > 0
    # Thin objects beside ignored pixels (255) also look like gray edges, but their ids are small.
    is_ramp = is_lossy(mask) or not is_gray.any() or values[is_gray].max() >= 64
    # JPEG can dim a white speck to gray with no edge nearby, so allow a few such pixels.
    return bool(is_ramp and (is_gray & ~is_edge).mean() <= (0.01 if is_lossy(mask) else 0))


def binary_ids(mask: Image.Image) -> np.ndarray:
    """Map white to class 1. A mask of 0s and 1s, as `predict` writes, is kept as it is."""
    values = brightness(mask)
    if values is not None and not is_lossy(mask) and values.max() <= 1:
        return values.astype(np.uint8)
    if values is None or not is_black_and_white(mask):
        raise ValueError("it is not black and white, unlike the training masks")
    return (values >= 128).astype(np.uint8)

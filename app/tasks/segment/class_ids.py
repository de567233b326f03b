"""What the values in a mask mean."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

# Masks are held and written as bytes, and this one stands for the ignored class.
IGNORED = 255
_VOC_VOID = (224, 224, 192)


def to_ids(
    mask: Image.Image, classes: int, ignore_class: int, colors: Sequence[Sequence[int]] | None
) -> np.ndarray:
    """uint8 (height, width). A ValueError names the first value that is no class."""
    ids = _by_value(mask) if colors is None else _by_color(mask, colors, ignore_class)
    is_ignored = ids == ignore_class
    if len(unknown := ids[~is_ignored & ((ids < 0) | (ids >= classes))]):
        raise ValueError(
            f"it holds {unknown[0]}, which is neither a class from 0 to {classes - 1} nor "
            f"--ignore_class={ignore_class}"
        )
    return np.where(is_ignored, IGNORED, ids).astype(np.uint8)


def _by_value(mask: Image.Image) -> np.ndarray:
    values = np.asarray(mask)  # Of a palette image, these are its indices.
    if mask.mode == "F":
        raise ValueError("its pixels are not whole numbers")
    if mask.mode in ("LA", "PA"):
        values = values[..., 0]
    elif values.ndim == 3:
        if (values[..., :3] != values[..., :1]).any():
            raise ValueError("it is in colour, so give the classes' colours with --colors")
        values = values[..., 0]
    return values.astype(np.int32)


def _by_color(mask: Image.Image, colors: Sequence[Sequence[int]], ignore_class: int) -> np.ndarray:
    pixels, shifts = np.asarray(mask.convert("RGB")), np.array([2**16, 2**8, 1], np.int32)
    codes, known = pixels @ shifts, np.array(colors) @ shifts
    order = np.argsort(known)
    ids = order[np.searchsorted(known[order], codes).clip(max=len(known) - 1)]
    is_known = known[ids] == codes
    if len(unknown := pixels[~is_known & (codes != shifts @ _VOC_VOID)]):
        raise ValueError(f"it holds the colour {unknown[0].tolist()}, which is that of no class")
    return np.where(is_known, ids, ignore_class)


def brightness(mask: Image.Image) -> np.ndarray | None:
    """From 0 to 255, or None for a mask in colour. A JPEG's grey is never quite so."""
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
    """With grey only at the edges, from a JPEG's ringing or a resize."""
    if (values := brightness(mask)) is None or values.max() > 255:
        return False
    is_grey = (values > 48) & (values < 208) if is_lossy(mask) else (values > 0) & (values < 255)
    is_light, reach = (values >= 128).astype(np.uint8), np.ones((7, 7), np.uint8)
    is_edge = cv2.morphologyEx(is_light, cv2.MORPH_GRADIENT, reach) > 0
    # The ids of thin things beside ignored pixels lie at edges too, but are small.
    is_ramp = is_lossy(mask) or not is_grey.any() or values[is_grey].max() >= 64
    # A speck that a JPEG has dimmed is grey with no edge.
    return bool(is_ramp and (is_grey & ~is_edge).mean() <= (0.01 if is_lossy(mask) else 0))


def binary_ids(mask: Image.Image) -> np.ndarray:
    """White is class 1. So is the id 1, as in the masks that `predict` writes."""
    values = brightness(mask)
    if values is not None and not is_lossy(mask) and values.max() <= 1:
        return values.astype(np.uint8)
    if values is None or not is_black_and_white(mask):
        raise ValueError("it is not black and white, as the training masks are")
    return (values >= 128).astype(np.uint8)

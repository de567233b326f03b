"""Random augmentation of training images, drawn from a generator for reproducibility."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from hornwork.flags.fields import Flags, Size, flag, sides

ORIENTATIONS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation(Flags):
    """The limits of the random affine transform and color jitter applied to each image."""

    shift: float = flag(
        0.08, "Maximum random shift, as a fraction of each side. 0 is none.", at_least=0, at_most=1
    )
    rotate_degrees: float = flag(
        8.0, "Maximum random rotation, in either direction. 0 is none.", at_least=0, at_most=180
    )
    zoom: float = flag(
        0.1, "Maximum random zoom of each axis, as a fraction. 0 is none.", at_least=0, below=1
    )
    shear: float = flag(0.0, "Maximum random shear, as a slope. 0 is none.", at_least=0, at_most=1)
    flip: bool = flag(False, "Flip each image horizontally with probability 0.5.")
    crop_area: float = flag(
        1.0,
        "Random resized crop: keep at least this fraction of the image's area. 1 turns it off.",
        above=0,
        at_most=1,
    )
    color_jitter: float = flag(
        0.0,
        "Maximum random change of brightness, contrast and saturation, as a fraction. 0 is none.",
        at_least=0,
        below=1,
    )


def draw_maps(limits: Augmentation, count: int, size: Size, rng: np.random.Generator) -> np.ndarray:
    """Draw affine maps (count, 2, 3) from an output pixel's (x, y) to its source position."""
    side = np.array(sides(size))[::-1, None]
    angle = np.radians(limits.rotate_degrees) * rng.uniform(-1, 1, count)
    rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1)
    stretch = np.eye(2) * (1 + limits.zoom * rng.uniform(-1, 1, (count, 2, 1)))
    stretch[:, 0, 1] = limits.shear * rng.uniform(-1, 1, count)
    if limits.flip:
        stretch[:, :, 0] *= rng.choice([-1, 1], (count, 1))
    linear = rotation.reshape(count, 2, 2) @ stretch
    shifts = limits.shift * side * rng.uniform(-1, 1, (count, 2, 1))
    if limits.crop_area < 1:
        crop_scale = np.sqrt(rng.uniform(limits.crop_area, 1, (count, 1, 1)))
        linear = linear * crop_scale
        shifts += (1 - crop_scale) * side / 2 * rng.uniform(-1, 1, (count, 2, 1))
    center = (side - 1) / 2
    return np.concatenate([linear, center - linear @ center + shifts], axis=2)


def draw_colors(limits: Augmentation, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw factors (count, 3) for brightness, contrast and saturation."""
    if not limits.color_jitter:
        return np.ones((count, 3))
    return 1 + limits.color_jitter * rng.uniform(-1, 1, (3, count)).T


def draw(
    limits: Augmentation, count: int, size: Size, rng: np.random.Generator, batch_slice: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Return the maps and color factors of a slice. The whole batch is drawn, so slices agree."""
    maps, colors = draw_maps(limits, count, size, rng), draw_colors(limits, count, rng)
    return maps[batch_slice], colors[batch_slice]


def recolor(image: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Scale the brightness, contrast and saturation of one uint8 image."""
    brightness, contrast, saturation = factors.tolist()
    if brightness == contrast == saturation == 1:
        return image
    matrix = np.full((3, 4), brightness * contrast * (1 - saturation) / 3)
    matrix[:, :3] += brightness * contrast * saturation * np.eye(3)
    matrix[:, 3] = brightness * (1 - contrast) * sum(cv2.mean(image)) / 3
    return cv2.transform(image, matrix)


def random_crops(
    limits: Augmentation,
    pairs: Iterable[tuple],
    count: int,
    batch_slice: slice,
    size: Size,
    fill: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return random crops of images and of their targets, which are `fill` outside the image.

    `pairs` holds the (image, target) of `batch_slice`, in a batch of `count` examples.
    """
    maps = draw_maps(limits, count, size, rng)[batch_slice]
    places = rng.uniform(size=(count, 2))[batch_slice]
    colors, crops, targets = draw_colors(limits, count, rng)[batch_slice], [], []
    for affine, place, factors, (pixels, target) in zip(maps, places, colors, pairs, strict=True):
        affine[:, 2] += np.round(place * np.subtract(pixels.shape[:2], sides(size))[::-1])
        crops.append(recolor(warp(pixels[None], affine, size).numpy()[0], factors))
        targets.append(warp(np.atleast_3d(target)[None], affine, size, fill, "NEAREST"))
    return np.stack(crops, dtype=np.float32), np.concatenate(targets)


def warp(
    pixels: Any, maps: Any, size: Size, fill: int | None = None, interpolation: str = "BILINEAR"
) -> Any:
    """Crop by affine `maps`, eagerly or in a graph. Pad with `fill`, or else the nearest edge."""
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=pixels,
        transforms=tf.pad(tf.cast(tf.reshape(maps, (-1, 6)), tf.float32), [(0, 0), (0, 2)]),
        output_shape=sides(size),
        fill_value=float(fill or 0),
        interpolation=interpolation,
        fill_mode="NEAREST" if fill is None else "CONSTANT",
    )


def oriented(maps: np.ndarray, orientations: np.ndarray, side: int) -> np.ndarray:
    """Compose `maps` with rotations and reflections of square images.

    Orientation 0 is the identity, 1 to 3 are quarter turns, and 4 to 7 are their mirrored forms.
    """
    turns = [np.linalg.matrix_power([[0, -1], [1, 0]], n) for n in range(4)]
    linear = np.array([*turns, *(np.diag([-1, 1]) @ x for x in turns)])[orientations]
    center = np.array([[0, 0, (side - 1) / 2]] * 2)
    return linear @ (maps - center) + center

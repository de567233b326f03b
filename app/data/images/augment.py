"""Random changes to training images, drawn from a generator so that a step can be repeated."""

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
    """The limits of a random affine map and change of colour, drawn for each image."""

    shift: float = flag(0.08, "The largest shift, as a share of the side.", at_least=0, at_most=1)
    rotate_degrees: float = flag(8.0, "The largest rotation of an image.", at_least=0, at_most=180)
    zoom: float = flag(0.1, "The largest change of each axis's scale.", at_least=0, below=1)
    shear: float = flag(0.0, "The largest slant of an image, as a slope.", at_least=0, at_most=1)
    flip: bool = flag(False, "Mirror half of the images left to right.")
    crop_area: float = flag(
        1.0, "Enlarge a random crop with at least this share of the area.", above=0, at_most=1
    )
    color_jitter: float = flag(
        0.0, "The largest change of brightness, contrast and saturation.", at_least=0, below=1
    )


def draw_maps(limits: Augmentation, count: int, size: Size, rng: np.random.Generator) -> np.ndarray:
    """Affine maps (count, 2, 3), from a pixel's (x, y) to where it is taken from."""
    side = np.array(sides(size))[::-1, None]
    angle = np.radians(limits.rotate_degrees) * rng.uniform(-1, 1, count)
    rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1)
    stretch = np.eye(2) * (1 + limits.zoom * rng.uniform(-1, 1, (count, 2, 1)))
    stretch[:, 0, 1] = limits.shear * rng.uniform(-1, 1, count)
    if limits.flip:
        stretch[:, :, 0] *= rng.choice([-1, 1], (count, 1))
    linear = rotation.reshape(count, 2, 2) @ stretch
    moves = limits.shift * side * rng.uniform(-1, 1, (count, 2, 1))
    if limits.crop_area < 1:
        kept = np.sqrt(rng.uniform(limits.crop_area, 1, (count, 1, 1)))
        linear = linear * kept
        moves += (1 - kept) * side / 2 * rng.uniform(-1, 1, (count, 2, 1))
    center = (side - 1) / 2
    return np.concatenate([linear, center - linear @ center + moves], axis=2)


def draw_colors(limits: Augmentation, count: int, rng: np.random.Generator) -> np.ndarray:
    """Factors (count, 3) for brightness, contrast and saturation."""
    if not limits.color_jitter:
        return np.ones((count, 3))
    return 1 + limits.color_jitter * rng.uniform(-1, 1, (3, count)).T


def draw(
    limits: Augmentation, count: int, size: Size, rng: np.random.Generator, part: slice
) -> tuple[np.ndarray, np.ndarray]:
    """The maps and colours for a `part` of a batch. All are drawn, so that parts agree."""
    return draw_maps(limits, count, size, rng)[part], draw_colors(limits, count, rng)[part]


def recolor(image: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Change the colours of one uint8 image."""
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
    part: slice,
    size: Size,
    fill: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Crops from anywhere in images and in their targets, which are `fill` outside the image.

    `pairs` are the `part` of a batch of `count`.
    """
    maps, places = draw_maps(limits, count, size, rng)[part], rng.uniform(size=(count, 2))[part]
    colors, crops, targets = draw_colors(limits, count, rng)[part], [], []
    for affine, place, factors, (pixels, target) in zip(maps, places, colors, pairs, strict=True):
        affine[:, 2] += np.round(place * np.subtract(pixels.shape[:2], sides(size))[::-1])
        crops.append(recolor(warp(pixels[None], affine, size).numpy()[0], factors))
        targets.append(warp(np.atleast_3d(target)[None], affine, size, fill, "NEAREST"))
    return np.stack(crops, dtype=np.float32), np.concatenate(targets)


def warp(
    pixels: Any, maps: Any, size: Size, fill: int | None = None, interpolation: str = "BILINEAR"
) -> Any:
    """Crops by affine `maps`, also in a graph. Outside an image is `fill`, or else its edge."""
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=pixels,
        transforms=tf.pad(tf.cast(tf.reshape(maps, (-1, 6)), tf.float32), [(0, 0), (0, 2)]),
        output_shape=sides(size),
        fill_value=float(fill or 0),
        interpolation=interpolation,
        fill_mode="NEAREST" if fill is None else "CONSTANT",
    )


def oriented(maps: np.ndarray, orientations: np.ndarray, side: int) -> np.ndarray:
    """The maps for square images that are first turned or mirrored.

    Orientation 0 is the image itself, 1 to 3 its quarter turns, and 4 to 7 its mirror's.
    """
    turns = [np.linalg.matrix_power([[0, -1], [1, 0]], n) for n in range(4)]
    linear = np.array([*turns, *(np.diag([-1, 1]) @ x for x in turns)])[orientations]
    center = np.array([[0, 0, (side - 1) / 2]] * 2)
    return linear @ (maps - center) + center

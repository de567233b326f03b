"""Random changes to training images, drawn from a generator so that a step can be repeated."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.flags.fields import Flags, flag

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


def draw_maps(limits: Augmentation, count: int, side: int, rng: np.random.Generator) -> np.ndarray:
    """Affine maps (count, 2, 3), from a pixel's (x, y) to where it is taken from."""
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
    center = np.full((2, 1), (side - 1) / 2)
    return np.concatenate([linear, center - linear @ center + moves], axis=2)


def random_crops(
    limits: Augmentation, pairs: Sequence[tuple], side: int, fill: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Squares from anywhere in images and in their targets, which are `fill` outside the image."""
    maps = draw_maps(limits, len(pairs), side, rng)
    room = np.array([pixels.shape[1::-1] for pixels, _ in pairs]) - side
    maps[..., 2] += np.round(rng.uniform(size=room.shape) * room)
    crops, targets = [], []
    for affine, (pixels, target) in zip(maps, pairs, strict=True):
        crops.append(warp(pixels[None], affine, side))
        targets.append(warp(np.atleast_3d(target)[None], affine, side, fill, "NEAREST"))
    return jitter(limits, np.concatenate(crops), rng), np.concatenate(targets)


def jitter(limits: Augmentation, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return float32 images with their colours changed."""
    pixels = pixels.astype(np.float32)
    if not limits.color_jitter:
        return pixels
    changes = limits.color_jitter * rng.uniform(-1, 1, (3, len(pixels), 1, 1))
    brightness, contrast, saturation = 1 + changes
    colors = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    rows = pixels.reshape(len(pixels), -1, 3)
    grey = brightness * (1 - contrast) * rows.mean(axis=(1, 2), keepdims=True)
    rows = rows @ colors.astype(np.float32) + grey.astype(np.float32)
    return rows.clip(0, 255).reshape(pixels.shape)


def augment(limits: Augmentation, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change square images (batch, side, side, 3), and return them as float32."""
    count, side = pixels.shape[:2]
    maps = draw_maps(limits, count, side, rng)
    return jitter(limits, warp(pixels.astype(np.float32), maps, side).numpy(), rng)


def warp(
    pixels: Any, maps: Any, side: int, fill: int | None = None, interpolation: str = "BILINEAR"
) -> Any:
    """Squares of `side` by affine `maps`. Outside an image is `fill`, or else its nearest edge."""
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=pixels,
        transforms=tf.pad(tf.cast(tf.reshape(maps, (-1, 6)), tf.float32), [(0, 0), (0, 2)]),
        output_shape=(side, side),
        fill_value=float(fill or 0),
        interpolation=interpolation,
        fill_mode="NEAREST" if fill is None else "CONSTANT",
    )


def orient(pixels: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Orientation 0 is the image itself, 1 to 3 its quarter turns, and 4 to 7 its mirror's."""
    return np.stack(
        [
            np.rot90(image[:, ::-1] if orientation >= 4 else image, orientation)
            for image, orientation in zip(pixels, orientations, strict=True)
        ]
    )

"""Random changes to training images, drawn from a generator so that a step can be repeated."""

import dataclasses

import numpy as np
import tensorflow as tf

from hornwork.flags.fields import Flags, flag

ORIENTATIONS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation(Flags):
    """The limits of a random affine map, drawn for each image."""

    shift: float = flag(0.08, "The largest shift, as a share of the side.", at_least=0, at_most=1)
    rotate_degrees: float = flag(8.0, "The largest rotation.", at_least=0, at_most=180)
    zoom: float = flag(0.1, "The largest change of each axis's scale.", at_least=0, below=1)
    shear: float = flag(0.0, "The largest slant, as a slope.", at_least=0, at_most=1)
    flip: bool = flag(False, "Mirror half of the images left to right.")

    def augment(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Warp square images (batch, side, side, 3), and return them as float32."""
        count, side = pixels.shape[:2]
        angle = np.radians(self.rotate_degrees) * rng.uniform(-1, 1, count)
        rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1)
        stretch = np.eye(2) * (1 + self.zoom * rng.uniform(-1, 1, (count, 2, 1)))
        stretch[:, 0, 1] = self.shear * rng.uniform(-1, 1, count)
        if self.flip:
            stretch[:, :, 0] *= rng.choice([-1, 1], (count, 1))
        linear = rotation.reshape(count, 2, 2) @ stretch
        center = np.full((2, 1), (side - 1) / 2)
        offset = center - linear @ center + self.shift * side * rng.uniform(-1, 1, (count, 2, 1))
        rows = np.concatenate([linear, offset], axis=2).reshape(count, 6)
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=pixels.astype(np.float32),
            transforms=np.pad(rows, [(0, 0), (0, 2)]).astype(np.float32),
            output_shape=(side, side),
            fill_value=0.0,
            interpolation="BILINEAR",
            fill_mode="NEAREST",
        ).numpy()


def orient(pixels: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Orientation 0 is the image itself, 1 to 3 its quarter turns, and 4 to 7 its mirror's."""
    return np.stack(
        [
            np.rot90(image[:, ::-1] if orientation >= 4 else image, orientation)
            for image, orientation in zip(pixels, orientations, strict=True)
        ]
    )

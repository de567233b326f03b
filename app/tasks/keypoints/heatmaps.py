"""Conversion between an instance's keypoints and the heatmaps of its crop."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.data.images.augment import warp
from hornwork.flags.fields import Size, sides
from hornwork.layers import HeatmapDecoder, HeatmapEncoder
from hornwork.losses import KeypointMSE
from hornwork.tasks.base import Call
from hornwork.tasks.keypoints.poses import crop_maps, mirror_order


class DrawnTargets(KeypointMSE):
    """Keypoint MSE that renders the target heatmaps on the device, so that batches stay small."""

    def __init__(self, encoder: HeatmapEncoder, top_k: int | None) -> None:
        super().__init__(top_k)
        self._encoder = encoder

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().__call__(self._encoder(y_true), y_pred, sample_weight)


@dataclasses.dataclass(frozen=True)
class Heatmaps:
    """The crop and heatmap settings. Each field is the task's flag of the same name."""

    image_size: Size
    box_padding: float
    heatmap_stride: int
    sigma: float
    hidden_weight: float
    flip_average: bool

    @property
    def encoder(self) -> HeatmapEncoder:
        height, width = (side // self.heatmap_stride for side in sides(self.image_size))
        return HeatmapEncoder(height, width, self.sigma)

    @property
    def _far_corner(self) -> tuple[int, int]:
        return sides(self.image_size)[::-1]

    def targets(self, keypoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a crop's keypoints in heatmap coordinates, and their loss weights."""
        points, visibility = keypoints[..., :2] + 0.5, keypoints[..., 2].astype(int)
        is_inside = ((points >= 0) & (points <= self._far_corner)).all(axis=-1)
        weights = np.array([0, self.hidden_weight, 1])[visibility] * is_inside
        return (points / self.heatmap_stride - 0.5).astype("float32"), weights.astype("float32")

    def crops(self, pixels: Sequence[np.ndarray], maps: Any) -> np.ndarray:
        """Crop each image by its affine map. The images may differ in size."""
        pairs = zip(pixels, np.asarray(maps), strict=True)
        return np.concatenate([self._crops(x[None], affine) for x, affine in pairs])

    def _crops(self, pixels: Any, maps: Any) -> Any:
        return warp(pixels, maps, self.image_size, fill=0)

    def maps(self, boxes: Any) -> Any:
        return crop_maps(boxes, self.image_size, self.box_padding)

    def predict(self, call: Call, model: keras.Model, crops: Any, names: Sequence[str]) -> Any:
        crops = tf.cast(crops, tf.float32)
        if not self.flip_average:
            return call(model, crops)
        mirrored = tf.reverse(call(model, tf.reverse(crops, [2])), [2])
        return (call(model, crops) + tf.gather(mirrored, mirror_order(names), axis=3)) / 2

    def locate(self, call: Call, heatmaps: Any, maps: Any) -> Any:
        """Decode heatmaps to (batch, joints, 3): x and y in the image, and the score."""
        peaks = call(_decoder(self.sigma), heatmaps)
        # Clip, since DARK's offset is unbounded on a heatmap with no real peak.
        points = tf.maximum((peaks[..., :2] + 0.5) * self.heatmap_stride, 0)
        points = tf.minimum(points, np.array(self._far_corner, np.float32))
        points = (points - 0.5) * maps[:, :1, :1] + maps[:, None, :, 2]
        return tf.concat([points, peaks[..., 2:]], axis=-1)

    def locate_in_boxes(
        self, model: keras.Model, names: Sequence[str], call: Call, pixels: Any, boxes: Any
    ) -> Any:
        maps = self.maps(boxes)
        return self.locate(call, self.predict(call, model, self._crops(pixels, maps), names), maps)


@functools.cache
def _decoder(sigma: float) -> HeatmapDecoder:
    """Return a DARK decoder whose blur is about as wide as the target Gaussians."""
    return HeatmapDecoder("dark", blur_size=max(2 * round(3 * sigma) - 1, 1))

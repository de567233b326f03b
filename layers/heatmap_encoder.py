"""Keypoints to heatmaps."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class HeatmapEncoder(WithDataFormat, keras.Layer):
    """Draws keypoints (batch, joints, 2) as float32 heatmaps (batch, height, width, joints).

    A keypoint is (x, y) in heatmap pixels, with (0, 0) the center of the first pixel. Its heatmap
    is exp(−d² / 2σ²) around the exact position, which is not rounded (Zhang et al., 2020). A joint
    whose `visible` (batch, joints) is 0 gets an empty map, whatever its coordinates.

    >>> float(HeatmapEncoder(4, 6)(keras.ops.array([[[5.0, 1.0]]]))[0, 1, 5, 0])
    1.0

    Args:
        height: the height of the heatmaps.
        width: the width of the heatmaps.
        sigma: σ, in heatmap pixels.
        data_format: "channels_last" or "channels_first". The default is Keras' setting.
    """

    def __init__(
        self,
        height: int,
        width: int,
        sigma: float = 2.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self._set_data_format(data_format)
        self.height = checks.integer("height", height)
        self.width = checks.integer("width", width)
        self.sigma = checks.number("sigma", sigma, above=0)

    def call(self, keypoints: Tensor, visible: Tensor | None = None) -> Tensor:
        checks.shape("keypoints", keypoints.shape, (None, None, 2))
        keypoints = ops.cast(keypoints, "float32")

        def profile(axis: int, size: int) -> Tensor:
            offsets = ops.arange(size, dtype="float32")[:, None] - keypoints[:, None, :, axis]
            return ops.exp(ops.square(offsets) * (-0.5 / self.sigma**2))

        heatmaps = profile(1, self.height)[:, :, None] * profile(0, self.width)[:, None]
        if visible is not None:
            checks.shape("visible", visible.shape, keypoints.shape[:2])
            heatmaps = ops.where(ops.cast(visible, "float32")[:, None, None] > 0, heatmaps, 0.0)
        return self._in_data_format(heatmaps)

    def compute_output_shape(self, keypoints_shape: Shape) -> Shape:
        batch, joints, _ = keypoints_shape
        return self._shape_in_data_format((batch, self.height, self.width, joints))

    def get_config(self) -> dict[str, Any]:
        options = {"height": self.height, "width": self.width, "sigma": self.sigma}
        return {**super().get_config(), **options}

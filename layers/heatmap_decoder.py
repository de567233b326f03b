"""Heatmaps to keypoints."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class HeatmapDecoder(WithDataFormat, keras.Layer):
    """Decodes heatmaps (batch, height, width, joints) to float32 (batch, joints, 3): x, y, score.

    The score is a heatmap's maximum. (x, y) is the first location of that maximum, refined by
    `method` except near the border. If the maximum is not positive, (x, y) is (−1, −1).

    >>> heatmaps = keras.ops.reshape(keras.ops.array([0, 0, 1, 0.5, 0] * 5), (1, 5, 5, 1))
    >>> keras.ops.convert_to_numpy(HeatmapDecoder("quarter")(heatmaps)).tolist()
    [[[2.0, 0.0, 1.0]]]

    Args:
        method: "dark" takes a Newton step on the logarithm of the blurred map (Zhang et al.,
            2020). "quarter" moves ¼ pixel toward the higher neighbor (Newell et al., 2016).
        blur_size: the odd kernel size n of DARK's Gaussian blur, whose σ is 0.15·n + 0.35. The
            default suits heatmaps drawn with σ = 2.
        data_format: "channels_last" or "channels_first". The default is Keras' setting.
    """

    def __init__(
        self,
        method: str = "dark",
        blur_size: int = 11,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self._set_data_format(data_format)
        self.method = checks.choice("method", method, ("dark", "quarter"))
        self.blur_size = checks.integer("blur_size", blur_size)
        if blur_size % 2 == 0:
            checks.refuse("blur_size", "odd", blur_size)

    def call(self, heatmaps: Tensor) -> Tensor:
        checks.shape("heatmaps", heatmaps.shape, (None,) * 4)
        maps = heatmaps if self._channel_axis == 1 else ops.transpose(heatmaps, (0, 3, 1, 2))
        batch, joints, height, width = ops.shape(maps)
        flat = ops.reshape(maps, (batch, joints, height * width))
        scores, peaks = ops.max(flat, axis=-1), ops.cast(ops.argmax(flat, axis=-1), "int32")
        x, y = peaks % width, peaks // width
        if self.method == "dark":
            blurred = ops.reshape(self._blur(maps), ops.shape(flat))
            rescale = ops.divide_no_nan(scores, ops.max(blurred, axis=-1))
            flat = ops.log(ops.maximum(blurred * rescale[..., None], 1e-10))

        def at(dx: int, dy: int) -> Tensor:
            positions = ops.clip(peaks + dy * width + dx, 0, height * width - 1)
            return ops.take_along_axis(flat, positions[..., None], axis=-1)[..., 0]

        if self.method == "dark":
            is_inside = (x >= 2) & (x < width - 2) & (y >= 2) & (y < height - 2)
            steps = [ops.where(is_inside, step, 0.0) for step in _newton_step(at)]
        else:
            steps = [
                ops.where(
                    (x >= 2) & (x < width - 1) & (y >= 1), ops.sign(at(1, 0) - at(-1, 0)) / 4, 0.0
                ),
                ops.where(
                    (y >= 2) & (y < height - 1) & (x >= 1), ops.sign(at(0, 1) - at(0, -1)) / 4, 0.0
                ),
            ]
        point = [
            ops.where(scores > 0, ops.cast(whole, "float32") + step, -1.0)
            for whole, step in zip((x, y), steps, strict=True)
        ]
        return ops.stack([*point, scores], axis=-1)

    @native.in_policy_precision
    def _blur(self, maps: Tensor) -> Tensor:
        """Blur (batch, joints, height, width) with zero padding, by banded matrices."""
        reach, sigma = self.blur_size // 2, 0.15 * self.blur_size + 0.35
        total = float(np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2).sum())
        for _ in range(2):
            positions = ops.arange(ops.shape(maps)[-1], dtype="float32")
            offsets = ops.abs(positions[:, None] - positions)
            band = ops.where(offsets <= reach, ops.exp(-0.5 * ops.square(offsets / sigma)), 0.0)
            maps = ops.transpose(ops.matmul(maps, band / total), (0, 1, 3, 2))
        return maps

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], input_shape[self._channel_axis], 3

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "method": self.method, "blur_size": self.blur_size}


def _newton_step(at: Callable[[int, int], Tensor]) -> tuple[Tensor, Tensor]:
    """Return −H⁻¹∇ by central differences, or 0 where the Hessian H is singular."""
    dx, dy = (at(1, 0) - at(-1, 0)) / 2, (at(0, 1) - at(0, -1)) / 2
    dxx = (at(2, 0) - 2 * at(0, 0) + at(-2, 0)) / 4
    dyy = (at(0, 2) - 2 * at(0, 0) + at(0, -2)) / 4
    dxy = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / 4
    determinant = dxx * dyy - dxy * dxy
    return (
        ops.divide_no_nan(dxy * dy - dyy * dx, determinant),
        ops.divide_no_nan(dxy * dx - dxx * dy, determinant),
    )

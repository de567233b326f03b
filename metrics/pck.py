"""The percentage of correct keypoints."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.layers import HeatmapDecoder
from hornwork.losses.base import masked_weights
from hornwork.metrics.monitoring import mark_higher_as_better
from hornwork.ops import checks
from hornwork.ops.data_format import WithDataFormat
from hornwork.ops.types import Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class PCK(WithDataFormat, keras.metrics.Mean):
    """The fraction of labeled keypoints predicted within a threshold (Yang and Ramanan, 2013).

    Targets and predictions are each either coordinates (batch, joints, 2 or 3), or heatmaps of
    rank 4, which `HeatmapDecoder` reads. Coordinates are then in heatmap pixels. A joint is not
    labeled if its target is NaN, its third value is 0, its heatmap is empty, or its
    `sample_weight` (batch, joints) is 0. Keras passes weights only to `weighted_metrics`.

    >>> float(PCK()([[[0, 0], [10, 5]]], [[[0, 1.5], [10, 8]]]))  # Within 0.2 × 10 pixels.
    0.5

    Args:
        threshold: the largest distance that counts as correct, as a fraction of the reference
            length.
        reference: "box" is the longer side of the box around an example's labeled keypoints. A
            pair of joint ids means the distance between those joints, such as the torso's diagonal
            or the head's length. A number is a fixed length. An example whose reference is 0 or
            unknown is left out.
        data_format: the heatmaps' format, "channels_last" or "channels_first". The default is
            Keras' setting.
    """

    def __init__(
        self,
        threshold: float = 0.2,
        reference: str | Sequence[int] | float = "box",
        data_format: str | None = None,
        name: str = "pck",
    ) -> None:
        super().__init__(name, "float32")
        self._set_data_format(data_format)
        self.threshold = checks.number("threshold", threshold, above=0)
        self.reference = _checked_reference(reference)
        mark_higher_as_better(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        true, predicted = self._keypoints("y_true", y_true), self._keypoints("y_pred", y_pred)
        checks.shape("y_pred's keypoints", predicted.shape[:2], true.shape[:2])
        weights = ops.ones_like(true[..., 0]) * masked_weights(None, sample_weight, true.shape[:2])
        is_labeled = ops.all(ops.isfinite(true), axis=-1) & ops.not_equal(weights, 0)
        if true.shape[-1] == 3:
            is_labeled = is_labeled & (true[..., 2] > 0)
        true = ops.where(is_labeled[..., None], true[..., :2], math.nan)
        radius = self.threshold * self._reference_lengths(true, is_labeled)[:, None]
        is_correct = _distances(true, predicted[..., :2]) <= radius
        weights = ops.where(is_labeled & (radius > 0), weights, 0.0)
        super().update_state(ops.ravel(ops.cast(is_correct, "float32")), ops.ravel(weights))

    def _keypoints(self, name: str, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        if len(x.shape) == 4:
            return HeatmapDecoder(data_format=self.data_format, name="decoder").call(x)
        if len(x.shape) != 3 or x.shape[-1] not in (2, 3):
            expected = "(batch, joints, 2 or 3), or of rank 4 for heatmaps"
            checks.refuse(f"{name}.shape", expected, tuple(x.shape))
        return x

    def _reference_lengths(self, true: Tensor, is_labelled: Tensor) -> Tensor:
        if isinstance(self.reference, list):
            if max(self.reference) >= true.shape[1]:
                checks.refuse("reference", f"two of the {true.shape[1]} joints", self.reference)
            return _distances(*(true[:, joint] for joint in self.reference))
        if self.reference != "box":
            return self.reference * ops.ones_like(true[:, 0, 0])
        high = ops.max(ops.where(is_labelled[..., None], true, -math.inf), axis=1)
        low = ops.min(ops.where(is_labelled[..., None], true, math.inf), axis=1)
        return ops.max(high - low, axis=-1)

    def get_config(self) -> dict[str, Any]:
        names = ("threshold", "reference", "data_format", "name")
        return {name: getattr(self, name) for name in names}


def _checked_reference(reference: Any) -> str | list[int] | float:
    if isinstance(reference, str):
        return checks.choice("reference", reference, ("box",))
    if not isinstance(reference, Sequence):
        return checks.number("reference", reference, above=0)
    if len(reference) != 2 or reference[0] == reference[1]:
        checks.refuse("reference", '"box", a length, or the ids of two joints', reference)
    return [checks.integer("reference", joint, minimum=0) for joint in reference]


def _distances(a: Tensor, b: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(a - b), axis=-1))

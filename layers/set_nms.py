"""Non-maximum suppression in which one proposal's predictions do not suppress each other."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.boxes import iou
from hornwork.ops.types import Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class SetNMS(keras.Layer):
    """Set NMS (Chu et al., 2020) of a `BoxDecoder`'s detections (batch, proposals, slots, 6).

    From the highest score down, a detection suppresses those of its class that overlap it, unless
    they come from the same proposal. With one slot, that is plain NMS. The float32 output is
    (batch, max_detections, 6), padded with zeros. No boxes × boxes array is built.

    >>> twins = keras.ops.array([[[[0, 0, 4, 4, 0.9, 1], [0, 0, 4, 4, 0.8, 1]]]])
    >>> keras.ops.convert_to_numpy(SetNMS(max_detections=3)(twins))[0, :, 5].tolist()
    [1.0, 1.0, 0.0]

    Args:
        iou_threshold: the IoU above which a detection suppresses another.
        score_threshold: only scores above this are kept.
        max_detections: the maximum number of detections per image.
    """

    def __init__(
        self,
        iou_threshold: float = 0.5,
        score_threshold: float = 0.05,
        max_detections: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        share = {"at_least": 0, "at_most": 1}
        self.iou_threshold = checks.number("iou_threshold", iou_threshold, **share)
        self.score_threshold = checks.number("score_threshold", score_threshold, **share)
        self.max_detections = checks.integer("max_detections", max_detections)

    def call(self, detections: Tensor) -> Tensor:
        checks.shape("detections", detections.shape, (None, None, None, 6))
        batch, proposals, slots, _ = ops.shape(detections)
        flat = ops.reshape(ops.cast(detections, "float32"), (batch, proposals * slots, 6))
        kept = self._kept_places(ops.stop_gradient(flat), slots)[..., None]
        return ops.where(kept >= 0, ops.take_along_axis(flat, ops.maximum(kept, 0), axis=1), 0.0)

    def _kept_places(self, flat: Tensor, slots: Any) -> Tensor:
        """Return indices (batch, max_detections) into `flat`, padded with −1."""
        indices = ops.arange(ops.shape(flat)[1], dtype="int32")
        columns = ops.arange(self.max_detections, dtype="int32")

        def keep_next(index: Any, state: tuple) -> tuple:
            is_left, kept = state
            scores = ops.where(is_left, flat[..., 4], -1.0)
            best = ops.cast(ops.argmax(scores, axis=1), "int32")[:, None]
            winner = ops.take_along_axis(flat, best[..., None], axis=1)
            is_rival = ops.equal(flat[..., 5], winner[..., 5])
            is_rival = is_rival & ops.not_equal(indices // slots, best // slots)
            is_close = iou(winner[..., :4], flat[..., :4])[:, 0] > self.iou_threshold
            is_due = ops.equal(columns, index) & ops.any(is_left, axis=1, keepdims=True)
            is_left = is_left & ops.not_equal(indices, best) & ~(is_rival & is_close)
            return is_left, ops.where(is_due, best, kept)

        none = ops.zeros((ops.shape(flat)[0], self.max_detections), "int32") - 1
        start = flat[..., 4] > self.score_threshold, none
        return native.loop(self.max_detections, keep_next, start)[1]

    def compute_output_spec(self, detections: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((detections.shape[0], self.max_detections, 6), "float32")

    def get_config(self) -> dict[str, Any]:
        names = ("iou_threshold", "score_threshold", "max_detections")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

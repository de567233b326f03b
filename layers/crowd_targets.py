"""Assignment of ground-truth objects to proposals."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks, selection
from hornwork.ops.boxes import iou, to_deltas
from hornwork.ops.types import Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class CrowdTargets(keras.Layer):
    """Gives each proposal the objects that overlap it most, for `hornwork.losses.SetMatchingLoss`.

    It takes `proposals` (batch, proposals, 4) and `boxes` (batch, objects, 4) as (x1, y1, x2, y2),
    and `labels` (batch, objects): a class from 1, 0 for padding, or −1 for a region to ignore.
    The float32 output (batch, proposals, slots, 5) has a label and four deltas in each slot.
    Slots with no object are background, 0. Objects fill a proposal's slots before ignored regions
    do.

    >>> box = keras.ops.array([[[0.0, 0.0, 4.0, 4.0]]])
    >>> targets = CrowdTargets()(box, box, keras.ops.array([[3]]))
    >>> keras.ops.convert_to_numpy(targets)[0, 0, :, 0].tolist()
    [3.0, 0.0]

    Args:
        slots: as in `CrowdHead`.
        iou_threshold: the minimum IoU at which an object is assigned to a proposal.
    """

    def __init__(self, slots: int = 2, iou_threshold: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.slots = checks.integer("slots", slots)
        self.iou_threshold = checks.number("iou_threshold", iou_threshold, above=0, at_most=1)

    def call(self, proposals: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        checks.shape("proposals", proposals.shape, (None, None, 4))
        checks.shape("boxes", boxes.shape, (proposals.shape[0], None, 4))
        checks.shape("labels", labels.shape, boxes.shape[:2])
        proposals, boxes, labels = (ops.cast(x, "float32") for x in (proposals, boxes, labels))
        objects = ops.concatenate([labels[..., None], boxes], axis=-1)
        objects = ops.pad(objects, [(0, 0), (0, self.slots), (0, 0)])  # Fill every slot.
        labels = objects[:, None, :, 0]
        overlaps = ops.stop_gradient(iou(proposals, objects[..., 1:]))
        is_near = (overlaps >= self.iou_threshold) & ops.not_equal(labels, 0)
        ranks = ops.where(is_near, overlaps + ops.cast(labels > 0, "float32"), 0.0)
        ranks, indices = selection.top_k(ranks, self.slots)
        chosen = ops.take_along_axis(objects[:, None], indices[..., None], axis=2)
        labels = ops.where(ranks[..., None] > 0, chosen[..., :1], 0.0)
        deltas = to_deltas(proposals[:, :, None], chosen[..., 1:])
        return ops.concatenate([labels, ops.where(labels > 0, deltas, 0.0)], axis=-1)

    def compute_output_spec(
        self, proposals: Tensor, boxes: Tensor, labels: Tensor
    ) -> keras.KerasTensor:
        return keras.KerasTensor((*proposals.shape[:2], self.slots, 5), "float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "slots": self.slots, "iou_threshold": self.iou_threshold}

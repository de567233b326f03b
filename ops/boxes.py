"""Keras' box utilities, for boxes (x1, y1, x2, y2) and the deltas of Girshick et al. (2014)."""

import math

from keras import ops
from keras.utils import bounding_boxes

from hornwork.ops.types import Tensor

# A unit of a delta is this fraction of the proposal's size, or this much of its logarithm.
_UNITS = (0.1, 0.1, 0.2, 0.2)
# A box grows at most 64-fold, so that an untrained head gives no infinity.
_LARGEST_DELTAS = (math.inf, math.inf, *(math.log(64) / unit for unit in _UNITS[2:]))
_FORMATS = ("xyxy", "xyxy", "center_xywh", _UNITS)


def to_deltas(proposals: Tensor, boxes: Tensor) -> Tensor:
    return bounding_boxes.encode_box_to_deltas(proposals, boxes, *_FORMATS)


def from_deltas(proposals: Tensor, deltas: Tensor) -> Tensor:
    deltas = ops.minimum(deltas, ops.convert_to_tensor(_LARGEST_DELTAS, "float32"))
    return bounding_boxes.decode_deltas_to_boxes(proposals, deltas, *_FORMATS)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU (batch, m, n) of boxes (batch, m, 4) and (batch, n, 4)."""
    return bounding_boxes.compute_iou(first, second, "xyxy")

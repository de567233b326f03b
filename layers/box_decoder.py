"""Decoding of a detection head's logits and deltas into scored boxes."""

from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.boxes import from_deltas
from hornwork.ops.types import Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class BoxDecoder(keras.Layer):
    """Turns a `CrowdHead`'s `predictions` into float32 detections (..., slots, 6).

    `proposals` are (..., 4). A detection is (x1, y1, x2, y2, score, label), for the most probable
    foreground class. Its score is that class's softmax probability.

    >>> detections = BoxDecoder()(keras.ops.zeros((1, 1, 6)), keras.ops.array([[1, 2, 5, 8]]))
    >>> keras.ops.convert_to_numpy(detections).tolist()
    [[[1.0, 2.0, 5.0, 8.0, 0.5, 1.0]]]
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})

    def call(self, predictions: Tensor, proposals: Tensor) -> Tensor:
        checks.integer("predictions.shape[-1]", predictions.shape[-1], minimum=6)
        checks.shape("proposals", proposals.shape, (*predictions.shape[:-2], 4))
        predictions, proposals = ops.cast(predictions, "float32"), ops.cast(proposals, "float32")
        probabilities = ops.softmax(predictions[..., :-4])[..., 1:]
        labels = ops.cast(ops.argmax(probabilities, axis=-1)[..., None] + 1, "float32")
        boxes = from_deltas(proposals[..., None, :], predictions[..., -4:])
        return ops.concatenate([boxes, ops.amax(probabilities, -1, keepdims=True), labels], axis=-1)

    def compute_output_spec(self, predictions: Tensor, proposals: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((*predictions.shape[:-1], 6), "float32")

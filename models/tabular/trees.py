"""Gradient-boosted regression trees (Friedman, 2001) as a layer, so that a model can hold them."""

from typing import Any

import keras
from keras import ops

from hornwork.ops.types import Shape, Tensor

NODE_FIELDS = ("feature", "threshold", "left", "right", "value")


@keras.saving.register_keras_serializable(package="hornwork")
class BoostedTrees(keras.Layer):
    """Maps features (batch, width) to the sum of each output's trees (batch, outputs), in float32.

    The trees are fitted elsewhere, and assigned to `nodes` (rounds, outputs, nodes, `NODE_FIELDS`).
    A row goes left if its feature is at most the threshold. A leaf is its own left and right child.
    """

    def __init__(self, rounds: int, outputs: int, depth: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.rounds, self.outputs, self.depth = rounds, outputs, depth

    def build(self, input_shape: Shape) -> None:
        shape = (self.rounds, self.outputs, 2 ** (self.depth + 1) - 1, len(NODE_FIELDS))
        self.nodes = self.add_weight(shape, "zeros", trainable=False, name="nodes")

    def call(self, x: Tensor) -> Tensor:
        table = ops.reshape(self.nodes, (-1, len(NODE_FIELDS)))
        feature, threshold, left, right, value = ops.unstack(table, len(NODE_FIELDS), axis=1)
        roots = ops.arange(self.rounds * self.outputs, dtype="int32") * self.nodes.shape[2]
        at = ops.zeros_like(x[:, :1], "int32") + roots
        for _ in range(self.depth):
            cells = ops.take_along_axis(x, ops.cast(ops.take(feature, at), "int32"), axis=1)
            is_left = cells <= ops.take(threshold, at)
            at = roots + ops.cast(
                ops.where(is_left, ops.take(left, at), ops.take(right, at)), "int32"
            )
        return ops.sum(ops.reshape(ops.take(value, at), (-1, self.rounds, self.outputs)), axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.outputs)

    def get_config(self) -> dict[str, Any]:
        sizes = {name: getattr(self, name) for name in ("rounds", "outputs", "depth")}
        return {**super().get_config(), **sizes}

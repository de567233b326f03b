"""A graph convolution on a list of edges."""

from typing import Any

import keras
from keras import ops

from hornwork.layers.parts.multi_head import sequence_width
from hornwork.ops import checks, graphs, sharding
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class GraphConvolution(keras.Layer):
    """Mixes each node with its neighbors, as in GraphSAGE (Hamilton et al., 2017).

        output[i] = activation(x[i] @ self_kernel + m[i] @ neighbor_kernel + bias)

    m[i] is the mean or the sum of x[j] over the edges (j, i), and 0 if there are none. Memory is
    linear in the nodes and the edges.

    x is (batch, nodes, width); one large graph is a batch of 1. `edges` (batch, edges, 2) has a
    source and a target in each row, so give both directions for an undirected graph. A row of −1
    is padding, and any other id out of range makes its graph NaN. `edge_weights` (batch, edges)
    are the weights of the mean or the sum.

    >>> edges = keras.ops.array([[[0, 1], [2, 1], [-1, -1]]])
    >>> tuple(GraphConvolution(8)(keras.ops.ones((1, 3, 4)), edges).shape)
    (1, 3, 8)

    Args:
        units: the output's width.
        aggregation: "mean" or "sum".
        activation: the name of a Keras activation.
    """

    def __init__(
        self, units: int, aggregation: str = "mean", activation: str = "linear", **kwargs: Any
    ) -> None:
        # Autocasting would round ids that come as floats.
        super().__init__(**{**kwargs, "autocast": False})
        self.units = checks.integer("units", units)
        self.aggregation = checks.choice("aggregation", aggregation, ("mean", "sum"))
        self.activation = checks.activation(activation)
        self.supports_masking = True

    def build(self, x_shape: Shape) -> None:
        shape = sequence_width("x", x_shape), self.units
        self.self_kernel = self.add_weight(shape, name="self_kernel")
        self.neighbor_kernel = self.add_weight(shape, name="neighbor_kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def call(self, x: Tensor, edges: Tensor, edge_weights: Tensor | None = None) -> Tensor:
        checks.shape("x", x.shape, (None, None, self.self_kernel.shape[0]))
        ids, is_valid = class_ids(edges, (x.shape[0], None, 2), ops.shape(x)[1], "edges")
        is_edge = ops.all(is_valid, axis=-1)
        weights = ops.cast(is_edge, "float32")
        if edge_weights is not None:
            checks.shape("edge_weights", edge_weights.shape, edges.shape[:2])
            weights = ops.where(is_edge, ops.cast(edge_weights, "float32"), 0.0)

        gathered = sharding.per_device(self._aggregate, (x, ids, weights), ("b", "b", "b"), "b")
        x, gathered, self_kernel, neighbor_kernel, bias = (
            ops.cast(part, self.compute_dtype)
            for part in (x, gathered, self.self_kernel, self.neighbor_kernel, self.bias)
        )
        outputs = ops.matmul(x, self_kernel) + ops.matmul(gathered, neighbor_kernel) + bias
        is_valid_graph = ops.all(is_edge | ops.all(ops.equal(edges, -1), axis=-1), axis=-1)
        return nan_unless(
            is_valid_graph[:, None, None], keras.activations.get(self.activation)(outputs)
        )

    def _aggregate(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        batch, nodes, width = ops.shape(x)
        # Merge the batch into one graph by offsetting each example's node ids.
        ids = ops.reshape(ids + ops.arange(batch, dtype="int32")[:, None, None] * nodes, (-1, 2))
        rows, weights = ops.reshape(x, (-1, width)), ops.reshape(weights, (-1,))
        graph = rows, ids[:, 0], ids[:, 1], weights, batch * nodes
        is_mean = self.aggregation == "mean"
        gathered = graphs.neighbor_mean(*graph) if is_mean else graphs.neighbor_sums(*graph)[0]
        return ops.reshape(gathered, (batch, nodes, width))

    def compute_output_spec(
        self, x: Tensor, edges: Tensor, edge_weights: Tensor | None = None
    ) -> Any:
        return keras.KerasTensor((*x.shape[:2], self.units), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "aggregation": self.aggregation,
            "activation": self.activation,
        }

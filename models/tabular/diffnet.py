"""Rating prediction by diffusion over a social graph: DiffNet (Wu et al., 2019)."""

from typing import Any

import keras
from keras import ops

from hornwork.layers import GraphConvolution
from hornwork.models.tabular.buffers import Buffers
from hornwork.ops.graphs import neighbor_sums
from hornwork.ops.types import Shape, Tensor


def _add_vectors(layer: keras.Layer, shape: Shape, l2: float, name: str) -> keras.Variable:
    small = keras.initializers.RandomNormal(stddev=0.02)
    return layer.add_weight(shape, small, regularizer=keras.regularizers.L2(l2), name=name)


class _Known(keras.Layer):
    """A vector and a bias for each id, which are zero for id 0."""

    def __init__(self, count: int, features: int, width: int, l2: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vectors = _add_vectors(self, (count, width), l2, "vectors")
        shrunk = keras.regularizers.L2(l2 / 3)  # One number needs fewer ratings than a vector.
        self.bias = self.add_weight((count, 1), "zeros", regularizer=shrunk, name="bias")
        if features:
            self.side = Buffers({"features": ((count, features), "float32")}, name="side")
            self.kernel = _add_vectors(self, (features, width + 1), 0, "kernel")
        self.built = True

    def read(self) -> tuple[Tensor, Tensor]:
        rows = ops.concatenate([ops.cast(x, "float32") for x in (self.vectors, self.bias)], axis=1)
        if hasattr(self, "side"):
            rows = rows + ops.matmul(self.side.read("features"), ops.cast(self.kernel, "float32"))
        rows = ops.pad(rows, [(1, 0), (0, 0)])
        return rows[:, :-1], rows[:, -1]


def _ratings(users: Tensor, user_bias: Tensor, items: Tensor, item_bias: Tensor) -> Tensor:
    return (ops.sum(users * items, axis=1) + user_bias + item_bias)[:, None]


class _Factors(Buffers):
    """Predicts ratings from four tables: the vectors and the biases of users and of items."""

    def __init__(self, tables: list[Tensor]) -> None:
        names = ("users", "user_bias", "items", "item_bias")
        shapes = {name: (tuple(x.shape), "float32") for name, x in zip(names, tables, strict=True)}
        super().__init__(shapes, dtype="float32", name="factors")
        for name, table in zip(names, tables, strict=True):
            self.arrays[name].assign(ops.stop_gradient(table))

    def call(self, pairs: Tensor) -> Tensor:
        user, item = ops.unstack(ops.cast(pairs, "int32"), 2, axis=1)
        ids = {"users": user, "user_bias": user, "items": item, "item_bias": item}
        return _ratings(*(ops.take(self.read(name), x, axis=0) for name, x in ids.items()))


@keras.saving.register_keras_serializable(package="hornwork")
class DiffNet(keras.Model):
    """Maps int (user, item) pairs (batch, 2) to float32 ratings. Id 0 means unknown.

    A user's vector is diffused `depth` times over the trust graph, and the mean over the user's
    items is added. As in SVD++ (Koren, 2008), that mean is of a second vector for each item. Each
    call passes over all edges.

    Args:
        sizes: how many `users`, `items`, `ratings`, `links`, `user_features` and `item_features`.
    """

    def __init__(
        self,
        sizes: dict[str, int],
        width: int,
        depth: int,
        l2: float,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self._options = {
            "sizes": dict(sizes),
            "width": width,
            "depth": depth,
            "l2": l2,
            "dropout": dropout,
        }
        self.users, self.items = (
            _Known(sizes[f"{x}s"], sizes[f"{x}_features"], width, l2, name=f"known_{x}s")
            for x in ("user", "item")
        )
        # Each vector is only a small part of a mean, so it is regularized far less.
        self.rated = _add_vectors(self, (sizes["items"], width), l2 / 25, "known_rated")
        self.dropout = keras.layers.Dropout(dropout, dtype="float32")
        links = max(sizes["links"], 1)
        edges = {
            "rated": ((sizes["ratings"], 2), "int"),  # An item and its user.
            "trusted": ((links, 2), "int"),  # A trustee and its truster.
            "trust": ((links,), "float32"),
        }
        self.edges = Buffers(edges, name="known_edges")
        self.diffusion = [GraphConvolution(width, name=f"diffusion_{n + 1}") for n in range(depth)]
        for layer in self.diffusion:
            layer.build((1, None, width))
            layer.self_kernel.assign(ops.zeros((width, width)))
            layer.neighbor_kernel.assign(ops.eye(width) / 4)
            # Unconstrained kernels would grow, and so undo the vectors' regularization.
            layer.self_kernel.trainable = False
            layer.neighbor_kernel.regularizer = keras.regularizers.L2(10 * l2)
        self.built = True

    def call(self, pairs: Tensor, training: bool = False) -> Tensor:
        user, item = ops.unstack(ops.cast(pairs, "int32"), 2, axis=1)
        # Only in training is the target item among the user's rated items, so leave it out there.
        vectors, user_bias = self._of_users(user, item if training else None)
        of_items = (ops.take(x, item, axis=0) for x in self.items.read())
        return _ratings(self.dropout(vectors, training=training), user_bias, *of_items)

    def _of_users(self, user: Tensor, left_out: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the users' vectors, including their friends and rated items, and their biases."""
        users, bias = self.users.read()
        trusted, trust = (self.edges.read(x)[None] for x in ("trusted", "trust"))
        for layer in self.diffusion:
            users = users + ops.cast(layer(users[None], trusted, trust)[0], "float32")
        rated, raters = ops.unstack(self.edges.read("rated"), 2, axis=1)
        graph = rated - 1, raters, ops.ones_like(rated), users.shape[0]
        sums, counts = (ops.take(x, user, axis=0) for x in neighbor_sums(self.rated, *graph))
        if left_out is not None:
            sums -= ops.take(ops.cast(self.rated, "float32"), left_out - 1, axis=0)
            counts -= 1
        return ops.take(users, user, axis=0) + sums / ops.maximum(counts, 1), ops.take(bias, user)

    def without_edges(self) -> keras.Layer:
        """Return a layer that predicts the same ratings, but stores no rating, link or feature."""
        everyone = ops.arange(self.users.vectors.shape[0] + 1, dtype="int32")
        return _Factors([*self._of_users(everyone, None), *self.items.read()])

    def compute_output_spec(self, pairs: Tensor, training: bool = False) -> Any:
        return keras.KerasTensor((pairs.shape[0], 1), "float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._options}

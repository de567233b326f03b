"""One table for both the input embedding and the output softmax."""

import math
from typing import Any

import keras
from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels.cross_entropy import linear_cross_entropy
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.types import Tensor


class TiedEmbedding(keras.Layer):
    """An embedding tied to the output softmax (Press and Wolf, 2017)."""

    def __init__(self, size: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        initializer = keras.initializers.RandomNormal(stddev=0.5 / math.sqrt(width))
        self.embeddings = self.add_weight((size, width), initializer, name="embeddings")
        self.built = True

    def call(self, tokens: Tensor) -> Tensor:
        # To infer shapes, Keras averages the replicas' first batch, which turns ids into floats.
        tokens = ops.cast(tokens, "int32")
        return ops.take(self._table(), tokens, axis=0) * math.sqrt(self.embeddings.shape[1])

    def _table(self) -> Tensor:
        return ops.cast(ops.convert_to_tensor(self.embeddings), self.compute_dtype)

    def log_probabilities(self, x: Tensor) -> Tensor:
        """Return float32 log-probabilities (batch, length, tokens)."""
        return ops.log_softmax(native.product("btd,cd->btc", x, self._table()))

    def token_losses(
        self, x: Tensor, targets: Tensor, is_wanted: Tensor, smoothing: float = 0.0
    ) -> Tensor:
        """Return float32 losses (batch, length), without storing a large vocabulary's logits."""
        table, rows = self._table(), ops.reshape(x, (-1, x.shape[-1]))
        ids, is_wanted = (ops.reshape(x, (-1,)) for x in (ops.cast(targets, "int32"), is_wanted))
        linear = Linear(table, is_embedding=True)
        losses = linear_cross_entropy(rows, linear, ids, is_wanted, smoothing)
        return ops.reshape(losses, ops.shape(targets))

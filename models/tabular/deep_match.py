"""The user-to-item network of Deep Match to Rank (Lyu et al., 2020)."""

from typing import Any

import keras
from keras import ops

from hornwork.layers import HistoryAttention
from hornwork.losses.base import batch_mean
from hornwork.models.objectives.objective import Objective
from hornwork.models.tabular.buffers import Buffers
from hornwork.models.text.tied_embedding import TiedEmbedding
from hornwork.ops.types import Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class DeepMatch(Objective):
    """Maps item ids (batch, length), left-padded with 0, to the user's vector after each item.

    It trains on the next items, whose `sample_weight` is 0 at padding. The paper has separate
    embedding tables for input and target items. This model ties them, which needs less data.

    Args:
        sizes: how many `items`, and how many `users` and `events` it stores.
    """

    def __init__(
        self, sizes: dict[str, int], width: int, max_length: int, dropout: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._options = {
            "sizes": dict(sizes),
            "width": width,
            "max_length": max_length,
            "dropout": dropout,
        }
        self.items = TiedEmbedding(sizes["items"] + 1, width, name="known_items")
        past = {
            "popularity": ((sizes["items"] + 1,), "float32"),
            "events": ((sizes["events"],), "int"),  # One user's items after another's.
            "lengths": ((sizes["users"],), "int"),
        }
        self.past = Buffers(past, name="known_past")
        self.dropout = keras.layers.Dropout(dropout)
        self.attention = HistoryAttention(width, max_length, name="attention")
        self.hidden = keras.layers.Dense(width, "gelu", name="hidden")
        self.projection = keras.layers.Dense(width, name="projection")
        self.norm = keras.layers.LayerNormalization(name="norm")
        for layer in (self.attention, self.hidden, self.projection, self.norm):
            layer.build((None, None, width))
        self.built = True

    def call(self, history: Tensor, training: bool = False) -> Tensor:
        x = self.dropout(self.items(history), training=training)
        pooled = self.attention(x, mask=ops.greater(history, 0))
        change = self.projection(self.hidden(pooled))
        return self.norm(pooled + self.dropout(change, training=training))

    def next_log_probabilities(self, history: Tensor) -> Tensor:
        """Return the next item's log-probabilities (batch, items + 1)."""
        return self.items.log_probabilities(self(history)[:, -1:])[:, 0]

    def match(self, pair: tuple[Tensor, Tensor]) -> Tensor:
        """Return the inner products (batch, candidates) of each user vector with its candidates."""
        history, candidates = pair
        vectors = ops.take(ops.cast(self.items.embeddings, "float32"), candidates, axis=0)
        return ops.sum(ops.cast(self(history)[:, -1:], "float32") * vectors, axis=-1)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        return batch_mean(self.items.token_losses(y_pred, y, sample_weight > 0), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._options}

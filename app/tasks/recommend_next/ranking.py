"""From histories to ranked items. Scores, predictions and the SavedModel share it."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.models.tabular.deep_match import DeepMatch
from hornwork.tasks.base import Call
from hornwork.training import inference, state
from hornwork.training.batching import padding

# Each user's item ids by time. An item that training lacks is 0.
Histories = dict[str, np.ndarray]


def read_buffer(model: keras.Model, name: str) -> np.ndarray:
    with tf.init_scope():  # For an export, it becomes a constant of the graph.
        return state.read([model.past.arrays[name]])[0]


@dataclasses.dataclass(frozen=True)
class Ranker:
    model: keras.Model
    max_length: int
    exclude_seen: bool

    def _latest(self, ids: Any) -> Any:
        """The last `max_length` ids that are not 0, padded at the start."""
        ids = tf.pad(ids, [(0, 0), (self.max_length, 0)])
        order = tf.argsort(tf.where(ids > 0, tf.range(tf.shape(ids)[1]), 0))[:, -self.max_length :]
        return tf.ensure_shape(tf.gather(ids, order, batch_dims=1), (None, self.max_length))

    def _probabilities(self, call: Call, ids: Any, by_popularity: bool = False) -> Any:
        """(users, items + 1), with −1 for what must not be recommended."""
        probabilities = tf.exp(
            call(self.model, self._latest(ids), DeepMatch.next_log_probabilities)
        )
        is_read = tf.reduce_any(ids > 0, axis=1, keepdims=True) & (not by_popularity)
        probabilities = tf.where(is_read, probabilities, read_buffer(self.model, "popularity"))
        barred = tf.pad(ids * int(self.exclude_seen), [(0, 0), (1, 0)])
        is_barred = tf.math.bincount(barred, minlength=tf.shape(probabilities)[1], axis=-1) > 0
        return tf.where(is_barred, -1.0, probabilities)

    def recommend(self, call: Call, ids: Any, items: list[str], top_k: int) -> dict[str, Any]:
        count = min(top_k, len(items))
        probabilities, best = tf.math.top_k(self._probabilities(call, ids), count)
        names = tf.gather(tf.constant(["", *items]), tf.where(probabilities < 0, 0, best))
        return {"items": names, "probabilities": tf.maximum(probabilities, 0)}

    def match(self, call: Call, ids: Any, candidates: Any) -> Any:
        scores = call(self.model, (self._latest(ids), candidates), DeepMatch.match)
        is_known = tf.reduce_any(ids > 0, axis=1, keepdims=True) & (candidates > 0)
        return tf.where(is_known, scores, 0.0)

    def ranks(self, examples: Histories, batch_size: int, by_popularity: bool = False) -> tuple:
        """Each last item's rank from 1, in which a tie counts against it; and its probability."""
        histories = list(examples.values())

        def rank(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            ids = tf.constant(padding.pad([histories[n][:-1] for n in rows]))
            found = self._probabilities(inference.call, ids, by_popularity).numpy()
            own = found[np.arange(len(rows)), [histories[n][-1] for n in rows]]
            return np.where(own < 0, np.inf, (found >= own[:, None]).sum(axis=1)), own

        return inference.collect(rank, len(histories), batch_size)

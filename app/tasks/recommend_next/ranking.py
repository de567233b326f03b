"""Ranking items for users' histories, for evaluation, prediction and export."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.models.tabular.deep_match import DeepMatch
from hornwork.tasks.base import Call
from hornwork.training import inference, state
from hornwork.training.batching import padding

# Each user's item ids in time order. An item unseen in training has id 0.
Histories = dict[str, np.ndarray]


def read_buffer(model: keras.Model, name: str) -> np.ndarray:
    with tf.init_scope():  # During export, the buffer becomes a graph constant.
        return state.read([model.past.arrays[name]])[0]


@dataclasses.dataclass(frozen=True)
class Ranker:
    model: keras.Model
    max_length: int
    exclude_seen: bool

    def _latest(self, ids: Any) -> Any:
        """Return the last `max_length` nonzero ids, padded on the left."""
        ids = tf.pad(ids, [(0, 0), (self.max_length, 0)])
        order = tf.argsort(tf.where(ids > 0, tf.range(tf.shape(ids)[1]), 0))[:, -self.max_length :]
        return tf.ensure_shape(tf.gather(ids, order, batch_dims=1), (None, self.max_length))

    def _probabilities(self, call: Call, ids: Any, by_popularity: bool = False) -> Any:
        """Return probabilities (users, items + 1), with −1 for excluded items."""
        probabilities = tf.exp(
            call(self.model, self._latest(ids), DeepMatch.next_log_probabilities)
        )
        uses_model = tf.reduce_any(ids > 0, axis=1, keepdims=True) & (not by_popularity)
        probabilities = tf.where(uses_model, probabilities, read_buffer(self.model, "popularity"))
        excluded = tf.pad(ids * int(self.exclude_seen), [(0, 0), (1, 0)])
        is_excluded = tf.math.bincount(excluded, minlength=tf.shape(probabilities)[1], axis=-1) > 0
        return tf.where(is_excluded, -1.0, probabilities)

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
        """Return each last item's rank, from 1, its probability, and the id of the top item.

        Ties count against the last item.
        """
        histories = list(examples.values())

        def rank(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            ids = tf.constant(padding.pad([histories[n][:-1] for n in rows]))
            scores = self._probabilities(inference.call, ids, by_popularity).numpy()
            target = scores[np.arange(len(rows)), [histories[n][-1] for n in rows]]
            ranks = np.where(target < 0, np.inf, (scores >= target[:, None]).sum(axis=1))
            return ranks, target, scores.argmax(axis=1)

        return inference.collect(rank, len(histories), batch_size)

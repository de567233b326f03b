"""From histories to ranked items. Scores, predictions and the SavedModel share it."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.data import padding
from hornwork.flags.fields import flag
from hornwork.models.tabular.deep_match import DeepMatch
from hornwork.tasks.base import LATER, Call, Facts
from hornwork.training import inference, state
from hornwork.training.recipe import Recipe

# Each user's item ids by time. An item that training lacks is 0.
Histories = dict[str, np.ndarray]


def read_stored(model: keras.Model, name: str) -> np.ndarray:
    with tf.init_scope():  # For an export, it becomes a constant of the graph.
        return state.read([model.past.arrays[name]])[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ranking(Recipe):
    max_length: int = flag(20, "How many of the latest items the network reads.", at_least=1)
    exclude_seen: bool = flag(True, "Recommend no item of the user's history.", also_for=LATER)
    top_k: int = flag(10, "How many items to name.", at_least=1, also_for=("predict", "resume"))

    def _latest(self, ids: Any) -> Any:
        """The last `max_length` ids that are not 0, padded at the start."""
        ids = tf.pad(ids, [(0, 0), (self.max_length, 0)])
        order = tf.argsort(tf.where(ids > 0, tf.range(tf.shape(ids)[1]), 0))[:, -self.max_length :]
        return tf.ensure_shape(tf.gather(ids, order, batch_dims=1), (None, self.max_length))

    def _chances(
        self, call: Call, model: keras.Model, ids: Any, by_popularity: bool = False
    ) -> Any:
        """(users, items + 1), with −1 for what must not be recommended."""
        chances = tf.exp(call(model, self._latest(ids), DeepMatch.next_log_probabilities))
        is_read = tf.reduce_any(ids > 0, axis=1, keepdims=True) & (not by_popularity)
        chances = tf.where(is_read, chances, read_stored(model, "popularity"))
        barred = tf.pad(ids * int(self.exclude_seen), [(0, 0), (1, 0)])
        is_barred = tf.math.bincount(barred, minlength=tf.shape(chances)[1], axis=-1) > 0
        return tf.where(is_barred, -1.0, chances)

    def recommend(self, call: Call, model: keras.Model, ids: Any, facts: Facts) -> dict[str, Any]:
        count = min(self.top_k, len(facts["items"]))
        chances, best = tf.math.top_k(self._chances(call, model, ids), count)
        items = tf.gather(tf.constant(["", *facts["items"]]), tf.where(chances < 0, 0, best))
        return {"items": items, "probabilities": tf.maximum(chances, 0)}

    def match(self, call: Call, model: keras.Model, ids: Any, candidates: Any) -> Any:
        scores = call(model, (self._latest(ids), candidates), DeepMatch.match)
        is_known = tf.reduce_any(ids > 0, axis=1, keepdims=True) & (candidates > 0)
        return tf.where(is_known, scores, 0.0)

    def ranks(
        self, model: keras.Model, examples: Histories, by_popularity: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The last items' places from 1, in which a tie counts against them; and their chances."""
        histories, parts = list(examples.values()), []
        for rows in inference.batch_rows(len(histories), self.batch_size):
            ids = tf.constant(padding.pad([histories[n][:-1] for n in rows]))
            chances = self._chances(inference.call, model, ids, by_popularity).numpy()
            own = chances[np.arange(len(rows)), [histories[n][-1] for n in rows]]
            parts.append((np.where(own < 0, np.inf, (chances >= own[:, None]).sum(axis=1)), own))
        ranks, own = map(np.concatenate, zip(*parts, strict=True))
        return ranks, own

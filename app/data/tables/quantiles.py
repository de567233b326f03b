"""Numbers as the normal scores of their ranks among the training rows."""

import statistics
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

_KNOTS = 256

# Rising values, and the score of each.
Knots: TypeAlias = list[list[float]]


def learn(values: np.ndarray) -> Knots:
    shares = (np.arange(_KNOTS) + 0.5) / _KNOTS
    knots, places = np.unique(np.quantile(values, shares), return_inverse=True)
    middles = np.bincount(places, shares) / np.bincount(places)  # Ties share their ranks.
    return [knots.tolist(), list(map(statistics.NormalDist().inv_cdf, middles.tolist()))]


def scores(knots: Knots, values: Any) -> Any:
    """Straight lines between two knots or more, and level beyond them."""
    xs, ys = np.array(knots)
    inside = tf.clip_by_value(values, xs[0], xs[-1])
    left = tf.minimum(tf.searchsorted(xs[1:], inside), len(xs) - 2)
    slopes = tf.gather(np.diff(ys) / np.diff(xs), left)
    return tf.gather(ys, left) + slopes * (inside - tf.gather(xs, left))

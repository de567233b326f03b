"""The quantile transform: numbers become the normal scores of their training-set ranks."""

import statistics
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

_KNOTS = 256

# Increasing values, and the score of each.
Knots: TypeAlias = list[list[float]]


def learn(values: np.ndarray) -> Knots:
    levels = (np.arange(_KNOTS) + 0.5) / _KNOTS
    knots, knot_of_level = np.unique(np.quantile(values, levels), return_inverse=True)
    midranks = np.bincount(knot_of_level, levels) / np.bincount(
        knot_of_level
    )  # Ties share their ranks.
    return [knots.tolist(), list(map(statistics.NormalDist().inv_cdf, midranks.tolist()))]


def scores(knots: Knots, values: Any) -> Any:
    """Interpolate linearly between two or more knots, and clamp outside them."""
    xs, ys = np.array(knots)
    inside = tf.clip_by_value(values, xs[0], xs[-1])
    left = tf.minimum(tf.searchsorted(xs[1:], inside), len(xs) - 2)
    slopes = tf.gather(np.diff(ys) / np.diff(xs), left)
    return tf.gather(ys, left) + slopes * (inside - tf.gather(xs, left))

"""Seeded validation splits."""

import numpy as np


def hold_out(labels: np.ndarray, share: float, fewest: int, seed: int) -> np.ndarray:
    """Mark `share` of each class, and at least `fewest`. Each class keeps one to train on."""
    rng = np.random.default_rng(seed)
    held_out = np.zeros(len(labels), bool)
    by_class = np.argsort(labels, kind="stable")
    for rows in np.split(by_class, np.cumsum(np.bincount(labels))[:-1]):
        if len(rows) > fewest:
            count = min(max(round(share * len(rows)), fewest), len(rows) - 1)
            held_out[rng.choice(rows, count, replace=False)] = True
    return held_out

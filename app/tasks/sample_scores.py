"""Numbers for generated images, from small copies of them and with no pretrained network."""

import numpy as np
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from hornwork.data import images, splits

_SIDE = 8


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    return images.resize(pixels, _SIDE).numpy().reshape(len(pixels), -1) / 255


def edge_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of images, how well the strengths of their edges agree, from −1 to 1."""

    def edges(pixels: np.ndarray) -> np.ndarray:
        strengths = np.hypot(*np.gradient(pixels.mean(axis=-1), axis=(1, 2)))
        rows = strengths.reshape(len(pixels), -1)
        return normalize(rows - rows.mean(axis=1, keepdims=True))

    return (edges(first) * edges(second)).sum(axis=1)


def _nearest_other(x: np.ndarray, labels: np.ndarray) -> float:
    """The mean distance to the nearest other one of the same class."""
    distances = pairwise_distances(x)
    distances[(labels[:, None] != labels) | np.eye(len(x), dtype=bool)] = np.inf
    nearest = distances.min(axis=1)
    return float(nearest[np.isfinite(nearest)].mean()) if np.isfinite(nearest).any() else 0.0


def sample_scores(real: np.ndarray, fake: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """`fake` has one thumbnail for each of `real`, asked to be of the same class."""
    scores = {}
    if spacing := _nearest_other(real, labels):
        distances = pairwise_distances(fake, real)
        scores["diversity"] = _nearest_other(fake, labels) / spacing
        scores["novelty"] = float(distances.min(axis=1).mean()) / spacing
        scores["coverage_error"] = float(distances.min(axis=0).mean()) / spacing
    if len(set(labels.tolist())) > 1:
        is_held_out = splits.hold_out(labels, 0.2, 1, seed=0)
        judge = SVC().fit(real[~is_held_out], labels[~is_held_out])
        scores["recognised"] = float(judge.score(fake, labels))
        if is_held_out.any():
            scores["real_recognised"] = float(judge.score(real[is_held_out], labels[is_held_out]))
    return scores

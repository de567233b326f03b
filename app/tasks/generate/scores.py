"""Scores for generated images, computed on thumbnails without a pretrained network."""

import numpy as np
from sklearn.metrics import pairwise_distances
from sklearn.svm import SVC

from hornwork.data import splits
from hornwork.tasks.base import Evaluation
from hornwork.training.headline import Baseline, Headline, bootstrap, wilson


def _mean_neighbor_distance(x: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean distance from each row to its nearest neighbor of the same class."""
    distances = pairwise_distances(x)
    distances[(labels[:, None] != labels) | np.eye(len(x), dtype=bool)] = np.inf
    nearest = distances.min(axis=1)
    return float(nearest[np.isfinite(nearest)].mean()) if np.isfinite(nearest).any() else 0.0


def sample_scores(real: np.ndarray, fake: np.ndarray, labels: np.ndarray) -> Evaluation:
    """Score generated thumbnails. `fake[i]` was generated for the class of `real[i]`."""
    scores, headline = {}, None
    if spacing := _mean_neighbor_distance(real, labels):
        distances = pairwise_distances(fake, real)
        scores["diversity"] = _mean_neighbor_distance(fake, labels) / spacing
        scores["novelty"] = float(distances.min(axis=1).mean()) / spacing
        scores["coverage_error"] = float(distances.min(axis=0).mean()) / spacing
        to_mean = float(np.linalg.norm(real - real.mean(axis=0), axis=1).mean()) / spacing
        headline = Headline(
            "coverage_error",
            bootstrap(distances.min(axis=0), lambda x: float(x) / len(real) / spacing),
            Baseline("Always generating the mean image", to_mean),
        )
    if len(set(labels.tolist())) > 1:
        is_held_out = splits.hold_out(labels, 0.2, 1, seed=0)
        classifier = SVC().fit(real[~is_held_out], labels[~is_held_out])
        is_hit = classifier.predict(fake) == labels
        scores["recognised"] = float(is_hit.mean())
        majority = float(np.bincount(labels).max() / len(labels))
        baseline = Baseline("Always generating the most common class", majority)
        headline = Headline("recognised", wilson(is_hit), baseline)
        if is_held_out.any():
            scores["real_recognised"] = float(
                classifier.score(real[is_held_out], labels[is_held_out])
            )
    return Evaluation(scores, headline=headline)

"""Scores of predicted numbers, classes and spans."""

import numpy as np


def value_scores(wanted: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """`r2` and `pearson` are 0 where they are undefined, for want of any spread."""
    errors, covariance = predicted - wanted, np.cov(wanted, predicted, bias=True)
    squared, deviations = np.mean(errors**2), np.sqrt(np.diag(covariance))
    scores = {
        "rmse": np.sqrt(squared),
        "mae": np.abs(errors).mean(),
        "r2": 1 - squared / covariance[0, 0] if np.ptp(wanted) else 0,
        "pearson": covariance[0, 1] / deviations.prod()
        if np.ptp(wanted) * np.ptp(predicted)
        else 0,
    }
    return {name: float(x) for name, x in scores.items()}


def cross_entropy(probabilities: np.ndarray, labels: np.ndarray) -> float:
    own = probabilities[np.arange(len(labels)), labels].astype("float64")
    return float(-np.log(np.maximum(own, 1e-38)).mean())


def f1_scores(hits: int, found: int, wanted: int) -> dict[str, float]:
    return {
        "f1": 2 * hits / max(found + wanted, 1),
        "precision": hits / max(found, 1),
        "recall": hits / max(wanted, 1),
    }


def overlap(found: set, wanted: set) -> dict[str, float]:
    return f1_scores(len(found & wanted), len(found), len(wanted))

"""Metrics for regression, classification and spans."""

import numpy as np


def value_scores(y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, float]:
    """Return regression metrics. `r2` and `pearson` are 0 if undefined (zero variance)."""
    errors, covariance = y_pred - y_true, np.cov(y_true, y_pred, bias=True)
    squared, deviations = np.mean(errors**2), np.sqrt(np.diag(covariance))
    scores = {
        "rmse": np.sqrt(squared),
        "mae": np.abs(errors).mean(),
        "r2": 1 - squared / covariance[0, 0] if np.ptp(y_true) else 0,
        "pearson": covariance[0, 1] / deviations.prod() if np.ptp(y_true) * np.ptp(y_pred) else 0,
    }
    return {name: float(x) for name, x in scores.items()}


def cross_entropy(probabilities: np.ndarray, labels: np.ndarray) -> float:
    of_label = probabilities[np.arange(len(labels)), labels].astype("float64")
    return float(-np.log(np.maximum(of_label, 1e-38)).mean())


def f1_scores(hits: int, num_predicted: int, num_true: int) -> dict[str, float]:
    return {
        "f1": 2 * hits / max(num_predicted + num_true, 1),
        "precision": hits / max(num_predicted, 1),
        "recall": hits / max(num_true, 1),
    }


def overlap(predicted: set, true: set) -> dict[str, float]:
    return f1_scores(len(predicted & true), len(predicted), len(true))

"""Metrics for regression, classification and spans."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from hornwork.training.headline import Baseline, Headline, bootstrap

_CALIBRATION_BINS = 10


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


def r2_headline(y_true: np.ndarray, y_pred: np.ndarray, groups: np.ndarray) -> Headline:
    def r2(sums: np.ndarray) -> float:
        count, total, squares, errors = sums
        spread = squares - total**2 / count
        return 1 - errors / spread if spread > 1e-12 * squares else 0.0

    centered = y_true - y_true.mean()
    statistics = np.stack([np.ones(len(y_true)), centered, centered**2, (y_pred - y_true) ** 2], 1)
    baseline = Baseline("Always predicting the mean", 0.0)
    return Headline("r2", bootstrap(statistics, r2, groups), baseline)


def cross_entropies(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    of_label = probabilities[np.arange(len(labels)), labels].astype("float64")
    return -np.log(np.maximum(of_label, 1e-38))


def cross_entropy(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(cross_entropies(probabilities, labels).mean())


def macro_f1(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    return float(f1_score(y_true, y_pred, average="macro", zero_division=0))


def macro_auc(y_true: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the mean one-against-the-rest ROC AUC of the classes that occur, or 0.5 for one."""
    if len(present := np.unique(y_true)) < 2:
        return 0.5
    return float(np.mean([roc_auc_score(y_true == x, probabilities[:, x]) for x in present]))


def calibration_error(y_true: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the expected calibration error of the top class (Naeini et al., 2015)."""
    confidences, is_hit = probabilities.max(axis=1), probabilities.argmax(axis=1) == y_true
    bins = np.minimum((confidences * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - is_hit)).sum() / len(y_true))


def ranked_classes(
    probabilities: np.ndarray, names: Sequence[str], count: int, weights: Any = 1.0
) -> list[dict[str, Any]]:
    """Return the `classes` of a record: those of the highest probability times `weights`."""
    best = np.argsort(-probabilities * weights, kind="stable")[:count]
    return [{"class": names[n], "probability": float(probabilities[n])} for n in best]


def class_results(
    y_true: np.ndarray, y_pred: np.ndarray, probabilities: np.ndarray, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return a classifier's columns of `evaluate --output`."""
    return {
        "label": np.array(names, object)[y_true],
        "prediction": np.array(names, object)[y_pred],
        "probability": probabilities[np.arange(len(y_pred)), y_pred],
        "loss": cross_entropies(probabilities, y_true),
    }


def f1_scores(hits: int, num_predicted: int, num_true: int) -> dict[str, float]:
    return {
        "f1": 2 * hits / max(num_predicted + num_true, 1),
        "precision": hits / max(num_predicted, 1),
        "recall": hits / max(num_true, 1),
    }


def overlap(predicted: set, true: set) -> dict[str, float]:
    return f1_scores(len(predicted & true), len(predicted), len(true))

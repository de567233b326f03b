"""Whether a translation has reached its domain, and kept its scene."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from hornwork.data.images import resizing
from hornwork.data.images.image_set import ImageSet
from hornwork.training import inference

_MOST_TO_FIT = 2000


def fit_domain_classifier(examples: ImageSet) -> list[float]:
    """One that no network learns from: its weights, and then its bias."""
    rows = np.concatenate([np.flatnonzero(examples.labels == x)[:_MOST_TO_FIT] for x in (0, 1)])
    small = inference.collect(
        lambda some: examples.thumbnails(rows[some]), len(rows), 64, phase="Reading images"
    )
    is_good = examples.is_good(rows)
    classifier = LogisticRegression(class_weight="balanced", tol=1e-8, solver="newton-cholesky")
    classifier.fit(small[is_good], examples.labels[rows[is_good]])
    # Rounded, since processes on other machines must find the same values.
    return np.append(classifier.coef_, classifier.intercept_).round(3).tolist()


def guess_domains(pixels: np.ndarray, classifier: list[float]) -> np.ndarray:
    *weights, bias = classifier
    return resizing.thumbnails(pixels) @ weights + bias > 0


def edge_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of images, how well the strengths of their edges agree, from −1 to 1."""

    def edges(pixels: np.ndarray) -> np.ndarray:
        strengths = np.hypot(*np.gradient(pixels.mean(axis=-1), axis=(1, 2)))
        rows = strengths.reshape(len(pixels), -1)
        return normalize(rows - rows.mean(axis=1, keepdims=True))

    return (edges(first) * edges(second)).sum(axis=1)

"""Scores of whether a translation looks like its target domain and preserves its content."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from hornwork.data.images import resizing
from hornwork.data.images.image_set import ImageSet
from hornwork.training import inference
from hornwork.training.headline import Baseline, Headline, wilson

_MAX_PER_DOMAIN = 2000


def fit_domain_classifier(examples: ImageSet) -> list[float]:
    """Fit a logistic regression, used only for scoring. Return its weights and then its bias."""
    rows = np.concatenate([np.flatnonzero(examples.labels == x)[:_MAX_PER_DOMAIN] for x in (0, 1)])
    thumbnails = inference.collect(
        lambda batch: examples.thumbnails(rows[batch]), len(rows), 64, phase="Reading images"
    )
    is_readable = examples.is_readable(rows)
    classifier = LogisticRegression(class_weight="balanced", tol=1e-8, solver="newton-cholesky")
    classifier.fit(thumbnails[is_readable], examples.labels[rows[is_readable]])
    # Round, so that processes on different machines get the same values.
    return np.append(classifier.coef_, classifier.intercept_).round(3).tolist()


def predict_domains(pixels: np.ndarray, classifier: list[float]) -> np.ndarray:
    *weights, bias = classifier
    return resizing.thumbnails(pixels) @ weights + bias > 0


def recognised_headline(by_domain: list[np.ndarray], real_recognised: float) -> Headline:
    """Combine the two domains' Wilson intervals, by adding their margins in quadrature."""
    rates = np.array([x.mean() for x in by_domain])
    below, above = np.hypot(*(np.array([wilson(x) for x in by_domain]) - rates[:, None])) / 2
    interval = float(rates.mean() - below), float(rates.mean() + above)
    baseline = Baseline("Leaving the images unchanged", 1 - real_recognised)
    return Headline("recognised", interval, baseline)


def edge_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation between the gradient magnitudes of each pair of images."""

    def edges(pixels: np.ndarray) -> np.ndarray:
        magnitudes = np.hypot(*np.gradient(pixels.mean(axis=-1), axis=(1, 2)))
        rows = magnitudes.reshape(len(pixels), -1)
        return normalize(rows - rows.mean(axis=1, keepdims=True))

    return (edges(first) * edges(second)).sum(axis=1)

"""Linear heads in closed form, from the features of a network that has not been trained for them.

Both discount the directions in which the images of one class vary: linear discriminant analysis,
and within-class covariance normalisation (Hatch, Kajarekar and Stolcke, 2006).
"""

from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA

# Under label smoothing of 0.1, the label's logit belongs log(9 · classes) above the others.
_ODDS = 9


def class_means(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), features.shape[1]))
    np.add.at(sums, labels, features)
    return sums / np.maximum(counts, 1)[:, None]


def _whitening(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The inverse root of the covariance within classes.

    That is shrunk toward a sphere, which counts for as many examples as there are features.
    """
    count, width = features.shape
    residuals = features - class_means(features, labels)[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / count)
    sphere = variances.mean() + 1e-6 * features.var(axis=0).mean() + 1e-12
    return axes / np.sqrt((count * np.maximum(variances, 0) + width * sphere) / (count + width))


def discriminant(
    features: np.ndarray, labels: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel and a bias. `members` (outputs, classes) says which classes each output covers."""
    centre, whitening = features.mean(axis=0), _whitening(features, labels)
    means = (class_means(features, labels) - centre) @ whitening
    counts = members[:, : len(means)] * np.bincount(labels)
    totals = np.maximum(counts.sum(axis=1), 1)
    centres = counts @ means / totals[:, None]
    # The Gaussians' own logits are so sure of the training images that those would teach nothing.
    mean_lead = np.square(means - means.mean(axis=0)).sum(axis=1).mean()
    softness = min(np.log(_ODDS * len(means)) / max(mean_lead, 1e-12), 1)
    kernel = softness * whitening @ centres.T
    bias = np.log(totals / totals.max()) - softness * np.square(centres).sum(axis=1) / 2
    return kernel, bias - centre @ kernel


class Embedding(NamedTuple):
    kernel: np.ndarray  # It has fewer columns than were asked for, if the examples span fewer.
    mean: np.ndarray  # Of the features times the kernel, as is the variance.
    variance: np.ndarray
    centres: np.ndarray  # Each class's direction, from that mean.


def embedding(features: np.ndarray, labels: np.ndarray, size: int) -> Embedding:
    """The principal components, whitened within classes."""
    size = min(size, len(features) - 1, features.shape[1])
    axes = PCA(size, random_state=0).fit(features).components_.T
    kernel = axes @ _whitening(features @ axes, labels)
    kernel /= np.linalg.norm(kernel, axis=0).mean()  # The size of a new layer's, as suits Adam.
    projected = features @ kernel
    mean = projected.mean(axis=0)
    centres = class_means(projected - mean, labels)
    centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-12)
    return Embedding(kernel, mean, projected.var(axis=0), centres)

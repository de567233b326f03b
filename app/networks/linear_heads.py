"""Linear heads fitted in closed form to the features of a frozen network.

Both heads discount the directions in which the images of one class vary: linear discriminant
analysis, and within-class covariance normalization (Hatch, Kajarekar and Stolcke, 2006).
"""

from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA

# With label smoothing of 0.1, the optimal logit of the label is log(9 · classes) above the rest.
_ODDS = 9


def class_means(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), features.shape[1]))
    np.add.at(sums, labels, features)
    return sums / np.maximum(counts, 1)[:, None]


def _whitening(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the inverse square root of the within-class covariance.

    The covariance is shrunk toward an isotropic prior, which weighs one example per feature.
    """
    count, width = features.shape
    residuals = features - class_means(features, labels)[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / count)
    prior = variances.mean() + 1e-6 * features.var(axis=0).mean() + 1e-12
    return axes / np.sqrt((count * np.maximum(variances, 0) + width * prior) / (count + width))


def discriminant(
    features: np.ndarray, labels: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the LDA kernel and bias. `members` (outputs, classes) marks each output's classes."""
    center, whitening = features.mean(axis=0), _whitening(features, labels)
    means = (class_means(features, labels) - center) @ whitening
    counts = members[:, : len(means)] * np.bincount(labels)
    totals = np.maximum(counts.sum(axis=1), 1)
    centers = counts @ means / totals[:, None]
    # Unscaled LDA logits are so confident on the training images that their gradients vanish.
    mean_lead = np.square(means - means.mean(axis=0)).sum(axis=1).mean()
    logit_scale = min(np.log(_ODDS * len(means)) / max(mean_lead, 1e-12), 1)
    kernel = logit_scale * whitening @ centers.T
    bias = np.log(totals / totals.max()) - logit_scale * np.square(centers).sum(axis=1) / 2
    return kernel, bias - center @ kernel


class Embedding(NamedTuple):
    kernel: np.ndarray  # Has fewer columns than requested if the examples span fewer dimensions.
    mean: np.ndarray  # The mean and variance are those of the projected features.
    variance: np.ndarray
    centres: np.ndarray  # The unit vector from `mean` to each class's mean.


def embedding(features: np.ndarray, labels: np.ndarray, size: int) -> Embedding:
    """Return a projection onto the principal components, whitened within classes."""
    size = min(size, len(features) - 1, features.shape[1])
    axes = PCA(size, random_state=0).fit(features).components_.T
    kernel = axes @ _whitening(features @ axes, labels)
    kernel /= np.linalg.norm(kernel, axis=0).mean()  # Scaled like a new layer, which suits Adam.
    projected = features @ kernel
    mean = projected.mean(axis=0)
    centers = class_means(projected - mean, labels)
    centers /= np.maximum(np.linalg.norm(centers, axis=1, keepdims=True), 1e-12)
    return Embedding(kernel, mean, projected.var(axis=0), centers)

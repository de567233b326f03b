"""The first phase of fine-tuning: fit the embedding layer and class centers to frozen features."""

import keras
import numpy as np

from hornwork.layers.parts.centers import DEVIATION
from hornwork.networks import linear_heads
from hornwork.training import state

_KEPT_NOISE = 0.1  # An identity's sub-centers must start apart.


def fit(model: keras.Model, features: np.ndarray, labels: np.ndarray) -> None:
    dense, norm = (model.backbone.get_layer(x) for x in ("embedding", "embedding_norm"))
    weights = [dense.kernel, norm.gamma, norm.moving_mean, norm.moving_variance, model.head.centers]
    kernel, gamma, mean, variance, centers = values = state.read(weights)
    fitted = linear_heads.embedding(features, labels, dense.units)
    size = fitted.kernel.shape[1]
    kernel[:, :size], mean[:size], variance[:size] = fitted.kernel, fitted.mean, fitted.variance

    # Make the batch norm only subtract the mean, to keep the whitening. Unused columns start at 0.
    deviations = np.sqrt(fitted.variance + norm.epsilon)
    gamma[:size], gamma[size:] = deviations / deviations.mean(), 0

    rows = np.repeat(fitted.centres, model.head.sub_centers, axis=0)
    centers[: len(rows)] *= _KEPT_NOISE
    centers[: len(rows), :size] += rows * DEVIATION * dense.units**0.5
    state.write(weights, values)

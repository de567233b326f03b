"""The first phase of fine-tuning: the embedding and the centres, from frozen features."""

import keras
import numpy as np

from hornwork.layers.parts.centers import DEVIATION
from hornwork.networks import linear_heads
from hornwork.training import state

_KEPT_NOISE = 0.1  # An identity's sub-centres must start apart.


def fit(model: keras.Model, features: np.ndarray, labels: np.ndarray) -> None:
    dense, norm = (model.backbone.get_layer(x) for x in ("embedding", "embedding_norm"))
    weights = [dense.kernel, norm.gamma, norm.moving_mean, norm.moving_variance, model.head.centers]
    kernel, gamma, mean, variance, centres = values = state.read(weights)
    found = linear_heads.embedding(features, labels, dense.units)
    size = found.kernel.shape[1]
    kernel[:, :size], mean[:size], variance[:size] = found.kernel, found.mean, found.variance

    # The batch norm only centres, so the whitening stays. Spare columns start silent.
    deviations = np.sqrt(found.variance + norm.epsilon)
    gamma[:size], gamma[size:] = deviations / deviations.mean(), 0

    rows = np.repeat(found.centres, model.head.sub_centers, axis=0)
    centres[: len(rows)] *= _KEPT_NOISE
    centres[: len(rows), :size] += rows * DEVIATION * dense.units**0.5
    state.write(weights, values)

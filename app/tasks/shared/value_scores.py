"""How near predicted numbers are to the true ones."""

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

"""A warning for probabilities passed as logits, which would silently train badly."""

import warnings

import numpy as np

from hornwork.ops.backends import native
from hornwork.ops.types import Tensor

_ROWS_LOOKED_AT = 64


@native.untraced
def warn_of_probabilities(name: str, x: Tensor, by_value: bool = True) -> None:
    """Warn if `x` looks like probabilities. Call this before any cast, which hides the origin."""
    if (
        hasattr(x, "_keras_logits")
        or native.is_probability(x)
        or (by_value and _rows_sum_to_one(x))
    ):
        warnings.warn(
            f"`{name}` looks like the output of a softmax or a sigmoid, which this loss or metric "
            "does not take. Remove that activation from the last layer.",
            stacklevel=3,
        )


def _rows_sum_to_one(x: Tensor) -> bool:
    values = np.asarray(x) if isinstance(x, np.ndarray | list) else native.host_values(x)
    if values is None or not values.ndim or values.shape[-1] < 2 or not values.size:
        return False
    rows = values.reshape(-1, values.shape[-1])[:_ROWS_LOOKED_AT].astype("float32")
    return bool(rows.min() >= 0 and np.allclose(rows.sum(axis=-1), 1, atol=1e-3))

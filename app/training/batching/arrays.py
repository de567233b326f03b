"""A user's data as a nest of NumPy arrays."""

from typing import Any

import keras
import numpy as np

from hornwork.core.errors import UserError
from hornwork.training.batching.datasets import is_dataset


def packed(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """A dataset as it is, or else a tuple of those that are given."""
    if is_dataset(x):
        if y is not None or sample_weight is not None:
            raise UserError("A dataset gives its own targets and weights, so it takes no `y`.")
        return x
    if y is None and sample_weight is not None:
        raise UserError("`sample_weight` needs `y`.")
    # tf.data takes no lists.
    return keras.tree.lists_to_tuples([part for part in (x, y, sample_weight) if part is not None])


def count(data: Any) -> int:
    arrays = keras.tree.flatten(data)
    for array in arrays:
        if not isinstance(array, np.ndarray) or not array.shape:
            raise UserError(
                "The data must be NumPy arrays, a tf.data.Dataset, a PyDataset or a DataLoader, "
                f"not {type(array).__name__}."
            )
    counts = sorted({array.shape[0] for array in arrays})
    if len(counts) != 1 or not counts[0]:
        raise UserError(f"The arrays must have one length above 0. They have {counts}.")
    return counts[0]


def take(data: Any, rows: np.ndarray) -> Any:
    def of(array: np.ndarray) -> np.ndarray:
        part = np.asarray(array[rows])
        return part.astype(keras.config.floatx()) if part.dtype == np.float64 else part

    return keras.tree.map_structure(of, data)


def build(model: keras.Model, x: Any) -> None:
    """Make the model's weights for a batch like `x`, if it has none."""

    def symbolic(array: np.ndarray) -> keras.KerasTensor:
        dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
        return keras.KerasTensor((1, *array.shape[1:]), dtype)

    if not model.built:
        model(keras.tree.map_structure(symbolic, x))

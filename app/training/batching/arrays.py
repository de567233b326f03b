"""A user's data as a nest of NumPy arrays."""

from typing import Any

import keras
import numpy as np

from hornwork.core.errors import UserError
from hornwork.training.batching.datasets import is_dataset


def packed(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """Return a dataset unchanged, or a tuple of those of x, y and sample_weight that are given."""
    if is_dataset(x):
        if y is not None or sample_weight is not None:
            raise UserError(
                "A dataset supplies its targets and weights, so it takes no `y` or `sample_weight`."
            )
        return x
    if y is None and sample_weight is not None:
        raise UserError("`sample_weight` needs `y`.")
    # tf.data takes no lists.
    return keras.tree.lists_to_tuples([item for item in (x, y, sample_weight) if item is not None])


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
        raise UserError(
            f"The arrays must all have one length, above 0, but their lengths are {counts}."
        )
    return counts[0]


def take(data: Any, rows: np.ndarray) -> Any:
    def take_rows(array: np.ndarray) -> np.ndarray:
        batch = np.asarray(array[rows])
        return batch.astype(keras.config.floatx()) if batch.dtype == np.float64 else batch

    return keras.tree.map_structure(take_rows, data)


def build(model: keras.Model, x: Any) -> None:
    """Build the model for inputs like `x`, unless it is already built."""

    def symbolic(array: np.ndarray) -> keras.KerasTensor:
        dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
        return keras.KerasTensor((1, *array.shape[1:]), dtype)

    if not model.built:
        model(keras.tree.map_structure(symbolic, x))

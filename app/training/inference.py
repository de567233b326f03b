"""A model's outputs for a set of examples, each exactly once."""

from collections.abc import Callable

import keras
import numpy as np

from hornwork.errors import UserError


def infer(
    model: keras.Model, inputs: Callable[[np.ndarray], np.ndarray], count: int, batch_size: int
) -> np.ndarray:
    """Run `model` on `inputs(rows)` for rows 0 to `count` − 1."""
    batch_size = min(batch_size, count)
    # Repeats fill the last batch, so that one compiled program serves all.
    batches = np.resize(np.arange(count), (-(-count // batch_size), batch_size))
    outputs = np.concatenate([model.predict_on_batch(inputs(rows)) for rows in batches])[:count]
    if not np.isfinite(outputs).all():
        raise UserError("The model's outputs are not finite. Train with a lower --learning_rate.")
    return outputs

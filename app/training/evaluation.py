"""The outputs and the metrics of a model of your own, with each example counted once."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from hornwork.core.console import progress
from hornwork.core.errors import UserError
from hornwork.losses.base import batch_mean
from hornwork.models import GAN
from hornwork.ops import checks
from hornwork.ops.masks import keras_mask, with_keras_mask
from hornwork.training import devices, inference
from hornwork.training.batching import arrays, datasets
from hornwork.training.history import as_scalars


def predict(model: keras.Model, x: Any, batch_size: int = 64) -> Any:
    """Each example's outputs, once and in order, on all devices. Half floats become float32.

    `x` is arrays, or a dataset as for `fit`, which keeps its own batches.
    """
    parts = [outputs for _, outputs in _outputs(model, arrays.packed(x), batch_size)]
    return keras.tree.map_structure(lambda *x: np.concatenate(x), *parts)


def evaluate(
    model: keras.Model, x: Any, y: Any = None, sample_weight: Any = None, batch_size: int = 64
) -> dict[str, float]:
    """The compiled loss and metrics, with each example counted once on any number of devices.

    `x` is arrays, or a dataset as for `fit`, which keeps its own batches. The loss has the
    weights' regularisers in it, but not what layers add during a call.
    """
    if isinstance(model, GAN):
        raise UserError("A GAN has no validation loss. Validate it by a function of your own.")
    data, counting, count, total = arrays.packed(x, y, sample_weight), None, 0, 0.0
    for batch, outputs in _outputs(model, data, batch_size, _with_masks):
        counting = counting or _new_counts(model)
        inputs, targets, weights, outputs = keras.tree.map_structure(
            _to_tensor, (*keras.utils.unpack_x_y_sample_weight(batch), outputs)
        )
        with devices.current().undistributed(), counting:
            arguments, rows = (inputs, targets, _masked(*outputs), weights), datasets.rows_in(batch)
            replica_share = batch_mean(keras.ops.ones((1,)))
            total += float(model.compute_loss(*arguments, training=False) / replica_share) * rows
            model.compute_metrics(*arguments)
        count += rows
    assert counting is not None
    with counting:
        return {**_results(model), "loss": total / count}


def _outputs(
    model: keras.Model, data: Any, batch_size: int, method: Callable | None = None
) -> Iterator[tuple[tuple, Any]]:
    """Each batch, with the outputs for it."""
    checks.integer("batch_size", batch_size)
    if not datasets.is_dataset(data):
        bar = progress("Running the model", count := arrays.count(data))
        batches: Any = (arrays.take(data, x) for x in inference.batch_rows(count, batch_size))
    elif datasets.length(data) == np.inf:
        raise UserError("The dataset has no end, so it cannot be evaluated or predicted.")
    else:
        bar, batches = progress("Running the model"), datasets.one_pass(data)
    size = 0
    for batch in batches:
        arrays.build(model, batch[0])
        # Repeats fill the last batch, so that one shape is compiled.
        size = max(size, rows := datasets.rows_in(batch))
        outputs = inference.forward(model, datasets.filled(batch[0], size), method)
        yield batch, inference.first_rows(rows, outputs)
        bar.update(rows)
    if not size:
        raise UserError("The dataset has no batches.")


def _new_counts(model: keras.Model) -> keras.StatelessScope:
    """A scope keeps the metrics' counts out of their variables, which span the devices."""
    scope = keras.StatelessScope([(variable, variable.value) for variable in model.variables])
    with scope:
        model.reset_metrics()
    return scope


def _results(model: keras.Model) -> dict[str, float]:
    scores = {}
    for metric in model.metrics:
        result = metric.result()
        scores.update(result if isinstance(result, dict) else {metric.name: result})
    return as_scalars(scores)


def _to_tensor(x: Any) -> Any:
    return None if x is None else keras.ops.convert_to_tensor(x)


def _with_masks(model: keras.Model, x: Any) -> tuple[Any, dict[int, Any]]:
    """The outputs, and their masks by index among them, since arrays cannot carry masks."""
    outputs = model(x, training=False)
    masks = enumerate(map(keras_mask, keras.tree.flatten(outputs)))
    return outputs, {index: mask for index, mask in masks if mask is not None}


def _masked(outputs: Any, masks: dict[int, Any]) -> Any:
    parts = keras.tree.flatten(outputs)
    for index, mask in masks.items():
        parts[index] = with_keras_mask(parts[index], mask)
    return keras.tree.pack_sequence_as(outputs, parts)

"""Prediction and evaluation for a custom model, with each example counted once."""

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
    """Return each example's outputs, in order, using all devices. Half floats become float32.

    `x` is arrays, or a dataset as in `fit`. A dataset ignores `batch_size`.
    """
    batches = [outputs for _, outputs in _outputs(model, arrays.packed(x), batch_size)]
    return keras.tree.map_structure(lambda *x: np.concatenate(x), *batches)


def evaluate(
    model: keras.Model, x: Any, y: Any = None, sample_weight: Any = None, batch_size: int = 64
) -> dict[str, float]:
    """Return the compiled loss and metrics, counting each example once on any number of devices.

    `x` is arrays, or a dataset as in `fit`. A dataset ignores `batch_size`. The loss includes
    weight regularizers, but not losses that layers add during a call.
    """
    if isinstance(model, GAN):
        raise UserError(
            "A GAN has no validation loss. Pass a function of your own as `validation`."
        )
    data, metric_scope, count, total = arrays.packed(x, y, sample_weight), None, 0, 0.0
    for batch, outputs in _outputs(model, data, batch_size, _with_masks):
        metric_scope = metric_scope or _new_metric_scope(model)
        inputs, targets, weights, outputs = keras.tree.map_structure(
            _to_tensor, (*keras.utils.unpack_x_y_sample_weight(batch), outputs)
        )
        with devices.current().undistributed(), metric_scope:
            arguments, rows = (
                (inputs, targets, _masked(*outputs), weights),
                datasets.batch_size_of(batch),
            )
            replica_share = batch_mean(keras.ops.ones((1,)))
            total += float(model.compute_loss(*arguments, training=False) / replica_share) * rows
            model.compute_metrics(*arguments)
        count += rows
    assert metric_scope is not None
    with metric_scope:
        return {**_results(model), "loss": total / count}


def _outputs(
    model: keras.Model, data: Any, batch_size: int, method: Callable | None = None
) -> Iterator[tuple[tuple, Any]]:
    """Yield each batch with the model's outputs for it."""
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
        # Pad the last batch with repeated rows, so that only one shape is compiled.
        size = max(size, rows := datasets.batch_size_of(batch))
        outputs = inference.forward(model, datasets.filled(batch[0], size), method)
        yield batch, inference.first_rows(rows, outputs)
        bar.update(rows)
    if not size:
        raise UserError("The dataset has no batches.")


def _new_metric_scope(model: keras.Model) -> keras.StatelessScope:
    """Return a scope with reset metrics, which leaves their distributed variables untouched."""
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
    """Return the outputs, and their masks by flat index, since NumPy arrays cannot carry masks."""
    outputs = model(x, training=False)
    masks = enumerate(map(keras_mask, keras.tree.flatten(outputs)))
    return outputs, {index: mask for index, mask in masks if mask is not None}


def _masked(outputs: Any, masks: dict[int, Any]) -> Any:
    flat = keras.tree.flatten(outputs)
    for index, mask in masks.items():
        flat[index] = with_keras_mask(flat[index], mask)
    return keras.tree.pack_sequence_as(outputs, flat)

"""The runner around a model of your own and its arrays."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hornwork.core.errors import UserError
from hornwork.core.run_directory import Run
from hornwork.losses.base import batch_mean
from hornwork.models import GAN
from hornwork.ops import checks
from hornwork.ops.masks import keras_mask, with_keras_mask
from hornwork.training import devices, inference, loop
from hornwork.training.batches import Batches
from hornwork.training.history import as_scalars
from hornwork.training.recipe import Recipe


def fit(
    model: keras.Model,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    recipe: Recipe | None = None,
    validation: tuple | Callable[[], dict[str, float]] | None = None,
    run_dir: str | Path | None = None,
    resume: bool = False,
    seed: int = 0,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **compile_options: Any,
) -> list[dict[str, float]]:
    """Compile and train `model` as `hornwork train` does, and return a row for each epoch.

    The model is left with the weights that the recipe chooses: the best or the last, and averaged
    if it keeps an average.

    Args:
        model: made inside the same `Runtime.scope()`, if any.
        x: a NumPy array, which may be mapped from disk, or a nest of them.
        y: the targets, likewise.
        sample_weight: likewise.
        recipe: by default `Recipe()`.
        validation: (x, y) or (x, y, sample_weight), or a function that returns metrics by name.
        run_dir: a folder for checkpoints, history.csv and TensorBoard's scalars.
        resume: go on from the folder's latest checkpoint, if it has one.
        seed: for the order of the examples.
        callbacks: more Keras callbacks. Their own state is not in the checkpoints.
        **compile_options: for `model.compile`, such as `loss` and `metrics`.
    """
    recipe, data = recipe or Recipe(), _packed(x, y, sample_weight)
    if resume and run_dir is None:
        raise UserError("`resume` needs the `run_dir` to resume from.")
    if "optimizer" in compile_options or "steps_per_execution" in compile_options:
        raise UserError("`fit` takes its optimizer from `recipe`, and runs one step at a time.")

    def validate() -> dict[str, float]:
        if callable(validation):
            return validation()
        if not validation:
            return {}
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(tuple(validation))
        return evaluate(model, inputs, targets, weights, recipe.batch_size)

    run, active = None if run_dir is None else Run(run_dir), devices.current()
    with active.scope(), contextlib.ExitStack() as stack:
        batches = Batches(lambda rows, _: _rows(data, rows), _count(data), recipe.batch_size, seed)
        active.announce(model.dtype_policy.name)
        _build(model, x)
        loop.compile_model(model, recipe, batches, **compile_options)
        loop.check_monitor(recipe, validate)
        if run and active.is_chief:
            stack.enter_context(_claimed(run, resume))
        start = loop.starting_point(model, recipe, batches, run, resume)
        return loop.train(model, recipe, batches, validate, run, start, callbacks)


def predict(model: keras.Model, x: Any, batch_size: int = 64) -> Any:
    """Each example's outputs, once and in order, on all devices. Half floats become float32."""
    checks.integer("batch_size", batch_size)
    count = _count(x)
    _build(model, x)
    return inference.collect(_outputs(model, x), count, batch_size)


def evaluate(
    model: keras.Model, x: Any, y: Any = None, sample_weight: Any = None, batch_size: int = 64
) -> dict[str, float]:
    """The compiled loss and metrics, with each example counted once on any number of devices.

    The loss has the weights' regularisers in it, but not what layers add during a call.
    """
    if isinstance(model, GAN):
        raise UserError("A GAN has no validation loss. Validate it by a function of your own.")
    checks.integer("batch_size", batch_size)
    count, total = _count(_packed(x, y, sample_weight)), 0.0
    _build(model, x)
    # A scope keeps the metrics' counts out of their variables, which are spread over the devices.
    counting = keras.StatelessScope([(variable, variable.value) for variable in model.variables])
    with counting:
        model.reset_metrics()
    for rows, outputs in inference.batches(_outputs(model, x, _with_masks), count, batch_size):
        inputs, targets, outputs, weights = keras.tree.map_structure(
            _to_tensor, (_rows(x, rows), _rows(y, rows), outputs, _rows(sample_weight, rows))
        )
        with devices.current().undistributed(), counting:
            batch = inputs, targets, _masked(*outputs), weights
            replica_share = batch_mean(keras.ops.ones((1,)))
            total += float(model.compute_loss(*batch, training=False) / replica_share) * len(rows)
            model.compute_metrics(*batch)
    with counting:
        return {**_results(model), "loss": total / count}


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


def _outputs(model: keras.Model, x: Any, method: Callable | None = None) -> Callable:
    return lambda rows: inference.forward(model, _rows(x, rows), method)


def _packed(x: Any, y: Any, sample_weight: Any) -> tuple:
    if y is None and sample_weight is not None:
        raise UserError("`sample_weight` needs `y`.")
    # tf.data takes no lists.
    return keras.tree.lists_to_tuples([part for part in (x, y, sample_weight) if part is not None])


def _count(data: Any) -> int:
    arrays = keras.tree.flatten(data)
    for array in arrays:
        if not isinstance(array, np.ndarray) or not array.shape:
            raise UserError(f"The data must be NumPy arrays, not {type(array).__name__}.")
    counts = sorted({array.shape[0] for array in arrays})
    if len(counts) != 1 or not counts[0]:
        raise UserError(f"The arrays must have one length above 0. They have {counts}.")
    return counts[0]


def _rows(data: Any, rows: np.ndarray) -> Any:
    def take(array: Any) -> np.ndarray | None:
        if array is None:
            return None
        part = np.asarray(array[rows])
        return part.astype(keras.config.floatx()) if part.dtype == np.float64 else part

    return keras.tree.map_structure(take, data)


def _build(model: keras.Model, x: Any) -> None:
    if not model.built:
        first = _rows(x, np.arange(1))
        model(keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype.name), first))


@contextlib.contextmanager
def _claimed(run: Run, resume: bool) -> Iterator[None]:
    if run.record.exists():
        raise UserError(f"{run.path} holds a task's run. Choose another `run_dir`.")
    with run.locked():
        is_used = any(x.exists() for x in (run.checkpoints, run.history, run.tensorboard))
        if is_used and not resume:
            raise UserError(f"{run.path} holds a run. Pass `resume=True`, or another `run_dir`.")
        yield

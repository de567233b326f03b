"""`fit`, which runs Hornwork's training loop on a custom model."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.callbacks import BackupAndRestore, Callback, LearningRateScheduler, ReduceLROnPlateau

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.run_directory import Run
from hornwork.ops import checks
from hornwork.training import devices, loop
from hornwork.training.batching import arrays, datasets
from hornwork.training.batching.batches import Batches
from hornwork.training.batching.prefetcher import BatchSource
from hornwork.training.batching.stream import Stream
from hornwork.training.evaluation import evaluate
from hornwork.training.recipe import Recipe


def fit(
    model: keras.Model,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    recipe: Recipe | None = None,
    validation: Any = None,
    validation_data: Any = None,
    class_weight: Mapping[int, float] | None = None,
    steps_per_epoch: int | None = None,
    run_dir: str | Path | None = None,
    resume: bool = False,
    seed: int = 0,
    callbacks: Sequence[Callback] = (),
    **compile_options: Any,
) -> list[dict[str, float]]:
    """Compile and train `model` as `hornwork train` does, and return a row for each epoch.

    The model is left with the weights that the recipe chooses: the best or the last, and averaged
    if it keeps an average.

    Args:
        model: a model created inside the same `Runtime.scope()`, if any.
        x: a NumPy array, which may be mapped from disk, or a nest of them. Or a
            `tf.data.Dataset`, `keras.utils.PyDataset` or torch `DataLoader` of global batches x,
            (x, y) or (x, y, sample_weight), whose size then replaces the recipe's `batch_size`.
        y: the targets, if `x` is arrays.
        sample_weight: the examples' weights, if `x` is arrays.
        recipe: by default `Recipe()`.
        validation: (x, y), (x, y, sample_weight), a dataset, or a function that returns metrics
            by name.
        validation_data: Keras' name for `validation`.
        class_weight: weights by class id, 1 by default. The targets must be class ids or one-hot.
        steps_per_epoch: the batches of a dataset in an epoch. By default a whole pass.
        run_dir: a folder for checkpoints, history.csv and TensorBoard's scalars.
        resume: continue from the folder's latest checkpoint, if it has one.
        seed: seeds the order of arrays, of a `PyDataset`'s batches and of a shuffling `DataLoader`.
        callbacks: more Keras callbacks. Their own state is not in the checkpoints. With a
            constant schedule, they may set the learning rate.
        **compile_options: for `model.compile`, such as `loss` and `metrics`.
    """
    recipe, data = recipe or Recipe(), arrays.packed(x, y, sample_weight)
    if resume and run_dir is None:
        raise UserError("`resume` needs the `run_dir` to resume from.")
    if "optimizer" in compile_options or "steps_per_execution" in compile_options:
        raise UserError("`fit` takes its optimizer from `recipe`, and runs one step at a time.")
    if validation is not None and validation_data is not None:
        raise UserError("Give `validation` or `validation_data`, not both.")
    held_out = validation if validation_data is None else validation_data
    validate = functools.partial(_validate, model, held_out, recipe.batch_size)

    run, active = None if run_dir is None else Run(run_dir), devices.current()
    with active.scope(), contextlib.ExitStack() as stack:
        weigh = functools.partial(_with_class_weights, class_weight)
        batches = _batches(model, data, recipe.batch_size, steps_per_epoch, seed, weigh)
        active.announce(model.dtype_policy.name)
        sets_rate = _may_set_rate(callbacks, recipe)
        loop.compile_model(model, recipe, batches, sets_rate, **compile_options)
        loop.check_monitor(recipe, validate)
        if run and active.is_chief:
            stack.enter_context(_claimed(run, resume))
        start = loop.starting_point(model, recipe, batches, run, resume)
        if start.step and any(isinstance(x, BackupAndRestore) for x in callbacks):
            logger.info("Leaving out BackupAndRestore, which would undo the run's own checkpoint.")
            callbacks = [x for x in callbacks if not isinstance(x, BackupAndRestore)]
        return loop.train(model, recipe, batches, validate, run, start, callbacks)


def _batches(
    model: keras.Model, data: Any, size: int, steps: int | None, seed: int, weigh: Callable
) -> BatchSource:
    """Return the batch source for `data`, and build the model for its batches."""
    if datasets.is_dataset(data):
        steps = None if steps is None else checks.integer("steps_per_epoch", steps)
        stream = Stream(data, steps, seed, weigh)
        arrays.build(model, stream.example)
        return stream
    if steps is not None:
        raise UserError("`steps_per_epoch` is for a dataset. An epoch of arrays is a whole pass.")
    batches = Batches(
        lambda rows, _: weigh(arrays.take(data, rows)), arrays.count(data), size, seed
    )
    arrays.build(model, weigh(arrays.take(data, np.arange(1)))[0])
    return batches


def _validate(model: keras.Model, validation: Any, batch_size: int) -> dict[str, float]:
    if datasets.is_dataset(validation):
        return evaluate(model, validation)
    if callable(validation):
        return validation()
    if not validation:
        return {}
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(tuple(validation))
    return evaluate(model, x, y, sample_weight, batch_size)


def _with_class_weights(class_weight: Mapping[int, float] | None, batch: tuple) -> tuple:
    if not class_weight:
        return batch
    if len(batch) != 2 or not isinstance(y := batch[1], np.ndarray):
        raise UserError("`class_weight` needs one array of targets, and no `sample_weight`.")
    if y.ndim > 1:
        y = y[..., 0] if y.shape[-1] == 1 else y.argmax(axis=-1)
    classes, indices = np.unique(np.round(y.astype(float)), return_inverse=True)
    weights = np.array([class_weight.get(int(x), 1.0) for x in classes], np.float32)
    return *batch, weights[indices].reshape(y.shape)


def _may_set_rate(callbacks: Sequence[Callback], recipe: Recipe) -> bool:
    setters = [x for x in callbacks if isinstance(x, ReduceLROnPlateau | LearningRateScheduler)]
    if setters and recipe.schedule != "constant":
        name = type(setters[0]).__name__
        logger.warning(f'{name} cannot set the learning rate without Recipe(schedule="constant").')
    return bool(callbacks) and recipe.schedule == "constant"


@contextlib.contextmanager
def _claimed(run: Run, resume: bool) -> Iterator[None]:
    if run.record.exists():
        raise UserError(f"{run.path} holds a task's run. Choose another `run_dir`.")
    with run.locked():
        is_used = any(x.exists() for x in (run.checkpoints, run.history, run.tensorboard))
        if is_used and not resume:
            raise UserError(f"{run.path} holds a run. Pass `resume=True`, or another `run_dir`.")
        yield

"""Preparing a task's model and batches for the training loop."""

import inspect
from collections.abc import Sized
from typing import Any, NamedTuple

import keras

from hornwork.tasks.base import Task, TrainingSetup
from hornwork.training import loop
from hornwork.training.batching.batches import Batches
from hornwork.training.batching.samplers import BatchSampler
from hornwork.training.optimizer import exact_optimizers


class Prepared(NamedTuple):
    model: keras.Model  # The model that is validated and stored.
    training_model: keras.Model  # The compiled model that `fit` trains.
    batches: Batches
    setup: TrainingSetup


def read_training(task: Task, seed: int, stored: Any) -> tuple[Sized, Sized, Any]:
    """Read the task's data. `stored` is the metadata of the run that is resumed, or None."""
    takes_stored = "stored" in inspect.signature(task.read_training).parameters
    return task.read_training(seed, **({"stored": stored} if takes_stored else {}))


def batches_of(
    task: Task, examples: Any, metadata: Any, seed: int, sampler: BatchSampler | None = None
) -> Batches:
    def make(rows: Any, rng: Any, *part: slice) -> tuple:
        return task.training_batch(examples, rows % len(examples), rng, metadata, *part)

    in_parts = list(inspect.signature(task.training_batch).parameters)[4:5] == ["part"]
    return Batches(make, len(examples) * task.repeats, task.batch_size, seed, sampler, in_parts)


def prepare(task: Task, examples: Any, metadata: Any, seed: int) -> Prepared:
    model = task.build_model(metadata)
    setup = task.training_setup(model, examples, metadata)
    batches = batches_of(task, examples, metadata, seed, setup.sampler)
    for layer, multiplier in setup.lr_multipliers:
        if not multiplier:
            layer.trainable = False
    training_model = setup.training_model(batches.size) if setup.training_model else model
    loop.compile_model(training_model, task, batches, **task.objective(metadata))
    for optimizer in exact_optimizers(training_model.optimizer):
        for layer, multiplier in setup.lr_multipliers:
            optimizer.scale_rate(layer.trainable_weights, multiplier)
    return Prepared(model, training_model, batches, setup)

"""A task's model and batches, made ready for the training loop."""

import inspect
from typing import Any, NamedTuple

import keras

from hornwork.tasks.base import Task
from hornwork.training import loop
from hornwork.training.batching.batches import Batches
from hornwork.training.optimizer import exact_optimizers


class Prepared(NamedTuple):
    model: keras.Model  # What is validated and stored.
    trainer: keras.Model  # What `fit` trains, compiled.
    batches: Batches


def batches_of(task: Task, examples: Any, metadata: Any, seed: int) -> Batches:
    def make(rows: Any, rng: Any, *part: slice) -> tuple:
        return task.training_batch(examples, rows % len(examples), rng, metadata, *part)

    count, order = len(examples) * task.repeats, task.order(examples)
    in_parts = list(inspect.signature(task.training_batch).parameters)[4:5] == ["part"]
    return Batches(make, count, task.batch_size, seed, order, in_parts)


def prepare(task: Task, examples: Any, metadata: Any, seed: int) -> Prepared:
    batches = batches_of(task, examples, metadata, seed)
    model = task.build_model(metadata)
    scales = task.rate_scales(model)
    for layer in (layer for layer, scale in scales if not scale):
        layer.trainable = False
    trainer = task.trainer(model, batches.size)
    loop.compile_model(trainer, task, batches, **task.objective(metadata))
    for optimizer in exact_optimizers(trainer.optimizer):
        for layer, scale in scales:
            optimizer.scale_rate(layer.trainable_weights, scale)
    return Prepared(model, trainer, batches)

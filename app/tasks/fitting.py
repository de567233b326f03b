"""A task's model and batches, made ready for the training loop."""

from typing import Any, NamedTuple

import keras

from hornwork.tasks.base import Task
from hornwork.training import loop
from hornwork.training.batches import Batches


class Prepared(NamedTuple):
    model: keras.Model  # What is validated and stored.
    trainer: keras.Model  # What `fit` trains, compiled.
    batches: Batches


def prepare(task: Task, examples: Any, metadata: Any, seed: int) -> Prepared:
    batches = Batches(
        lambda rows, rng: task.training_batch(examples, rows % len(examples), rng, metadata),
        len(examples) * task.repeats,
        task.batch_size,
        seed,
        task.order(examples),
    )
    model = task.build_model(metadata)
    trainer = task.trainer(model, batches.size)
    loop.compile_model(trainer, task, batches, **task.objective(metadata))
    return Prepared(model, trainer, batches)

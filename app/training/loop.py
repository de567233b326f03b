"""One `model.fit`, for every task."""

from collections.abc import Iterator, Sized

import keras
import numpy as np
import tensorflow as tf

from hornwork import atomic
from hornwork.runs import Run
from hornwork.tasks.base import Facts, Task
from hornwork.training.progress import Progress


def fit(
    model: keras.Model,
    task: Task,
    training: Sized,
    validation: Sized,
    facts: Facts,
    seed: int,
    run: Run,
) -> list[dict[str, float]]:
    """Train `model`, and return a row of metrics for each epoch."""
    batch_size = min(task.batch_size, len(training))
    steps = len(training) // batch_size

    def batches() -> Iterator[tuple]:
        for epoch in range(task.epochs):
            order = np.random.default_rng([seed, epoch]).permutation(len(training))
            for step, rows in enumerate(order[: steps * batch_size].reshape(steps, -1)):
                yield task.training_batch(
                    training, rows, np.random.default_rng([seed, epoch, step, 1])
                )

    signature = tf.nest.map_structure(
        tf.TensorSpec.from_tensor, tf.nest.map_structure(tf.constant, next(batches()))
    )
    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature).prefetch(4)
    warmup = round(task.warmup * task.epochs * steps)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0,
        max(task.epochs * steps - warmup, 1),
        warmup_target=task.learning_rate,
        warmup_steps=warmup,
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=task.weight_decay)
    optimizer.exclude_from_weight_decay([x for x in model.trainable_weights if x.ndim < 2])
    model.compile(optimizer=optimizer, **task.objective())

    def save_checkpoint(epoch: int, logs: dict) -> None:
        run.checkpoints.mkdir(exist_ok=True)
        with atomic.replacing(run.checkpoints / "last.weights.h5") as draft:
            model.save_weights(draft)

    progress = Progress(
        lambda: task.score(model, validation, facts),
        schedule,
        batch_size,
        run.history,
        run.tensorboard,
    )
    model.fit(
        dataset,
        epochs=task.epochs,
        steps_per_epoch=steps,
        shuffle=False,
        verbose=0,
        callbacks=[progress, keras.callbacks.LambdaCallback(on_epoch_end=save_checkpoint)],
    )
    return progress.history

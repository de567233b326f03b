"""What the runner adds to a training step."""

import csv
import statistics
import tempfile
import time

import keras
import numpy as np

import hornwork
from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of
from hornwork.runs import Run
from hornwork.tasks import Identify
from hornwork.tasks.base import Task

_ROUNDS, _EPOCHS = 3, 7


def against_bare_fit() -> dict[str, float]:
    """Seconds for a step of the digits preset. The sides take turns, so drift falls on both."""
    _, *arguments = files.read(files.PRESETS["digits"])
    task = Identify(**{**parsing.parse(arguments, fields_of(Identify))[0], "epochs": _EPOCHS})
    rounds = [(_through_the_runner(task), _bare(task)) for _ in range(_ROUNDS)]
    ours, bare = (statistics.median(np.ravel(side)) for side in zip(*rounds, strict=True))
    return {"ours": ours, "bare": bare}


def _through_the_runner(task: Task) -> list[float]:
    """Each epoch's time for a step, but for the first epoch, which compiles."""
    with tempfile.TemporaryDirectory() as folder:
        hornwork.train(task, folder, devices=1)
        rows = list(csv.DictReader(Run(folder).history.read_text().splitlines()))
    return [task.batch_size / float(row["examples_per_second"]) for row in rows[1:]]


def _bare(task: Task) -> list[float]:
    """The same model under Keras' own AdamW, on arrays that were augmented beforehand."""
    examples, _, facts = task.read_training(0)
    steps = len(examples) // task.batch_size
    rows = np.arange(steps * task.batch_size)
    arrays = task.training_batch(examples, rows, np.random.default_rng(0))
    model = task.build_model(facts)
    model.compile(keras.optimizers.AdamW(task.learning_rate), **task.objective())
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(*arrays, batch_size=task.batch_size, epochs=task.epochs, verbose=0, callbacks=[clock])
    return list(np.diff(ends) / steps)

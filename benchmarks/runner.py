"""What the runner adds to a training step."""

import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import keras
import numpy as np

import hornwork
from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of
from hornwork.tasks import Identify
from hornwork.tasks.base import Task
from hornwork.training.callback import TrainingCallback

_EPOCHS = 12


class _Clock(keras.callbacks.Callback):
    def __init__(self) -> None:
        super().__init__()
        self.ends: list[float] = []

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        float(logs["loss"])  # JAX may still be computing it.
        self.ends.append(time.perf_counter())


def against_bare_fit() -> dict[str, float]:
    """Seconds for a step of the digits preset. The sides take turns by epoch, to even out drift."""
    _, *arguments = files.read(files.PRESETS["digits"])
    task = Identify(**{**parsing.parse(arguments, fields_of(Identify))[0], "epochs": _EPOCHS})
    bare_epoch, clock = _bare_fit(task), _Clock()
    ours, bare = [], []
    score, end_step = Identify.score, TrainingCallback.on_train_batch_end

    def end_timed_step(callback: TrainingCallback, batch: int, logs: dict) -> None:
        end_step(callback, batch, logs)
        clock.on_train_batch_end(batch, logs)

    def score_after_a_turn(*arguments: Any) -> dict[str, float]:
        if clock.ends:
            ours.append(float(np.diff(clock.ends).mean()))
            bare.append(bare_epoch())
            clock.ends.clear()
        return score(*arguments)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Identify, "score", score_after_a_turn),
        mock.patch.object(TrainingCallback, "on_train_batch_end", end_timed_step),
    ):
        hornwork.train(task, folder, devices=1)
    # The first epoch compiles.
    return {"ours": statistics.median(ours[1:]), "bare": statistics.median(bare[1:])}


def _bare_fit(task: Task) -> Callable[[], float]:
    """The same model under Keras' own AdamW, on arrays that were augmented beforehand."""
    examples, _, metadata = task.read_training(0)
    rows = np.arange(len(examples) - len(examples) % task.batch_size)
    arrays = task.training_batch(examples, rows, np.random.default_rng(0), metadata)
    model = task.build_model(metadata)
    model.compile(keras.optimizers.AdamW(task.learning_rate), **task.objective(metadata))

    def step_seconds_in_an_epoch() -> float:
        clock = _Clock()
        model.fit(*arrays, batch_size=task.batch_size, verbose=0, callbacks=[clock])
        return float(np.diff(clock.ends).mean())  # Keras' slow start of an epoch is left out.

    return step_seconds_in_an_epoch

"""What a run shows and records while it trains."""

import csv
import io
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from hornwork import atomic
from hornwork.errors import UserError

_SHORT_NAMES = {"learning_rate": "rate", "examples_per_second": "examples/s"}


class Progress(keras.callbacks.Callback):
    """Validates after each epoch, and writes the bar, history.csv and TensorBoard's scalars."""

    def __init__(
        self,
        validate: Callable[[], dict[str, float]],
        schedule: Callable[[int], float],
        batch_size: int,
        history_path: Path,
        tensorboard: Path,
    ) -> None:
        super().__init__()
        self._validate, self._schedule, self._batch_size = validate, schedule, batch_size
        self._history_path = history_path
        self._writer = tf.summary.create_file_writer(str(tensorboard))
        self.history: list[dict[str, float]] = []

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._first_step, self._started = epoch * self.params["steps"], time.perf_counter()
        live = sys.stdout.isatty() or "ipykernel" in sys.modules
        print(f"Epoch {epoch + 1}/{self.params['epochs']}", end="\n" if live else ": ")
        self._bar = keras.utils.Progbar(self.params["steps"], width=10, verbose=1 if live else 2)

    def _with_speed(self, steps: int, logs: dict) -> dict[str, float]:
        return {
            **{name: float(value) for name, value in logs.items()},
            "learning_rate": float(self._schedule(self._first_step + steps - 1)),
            "examples_per_second": steps * self._batch_size / (time.perf_counter() - self._started),
        }

    def _show(self, steps: int, values: dict[str, float], finalize: bool) -> None:
        values = {_SHORT_NAMES.get(name, name): value for name, value in values.items()}
        self._bar.stateful_metrics.update(values)
        self._bar.update(steps, list(values.items()), finalize=finalize)

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        if not math.isfinite(logs["loss"]):
            raise UserError("The loss is not finite. Try a lower --learning_rate.")
        if self._bar.verbose == 1:
            self._show(batch + 1, self._with_speed(batch + 1, logs), finalize=False)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        row = self._with_speed(self.params["steps"], logs)
        row.update({f"val_{name}": value for name, value in self._validate().items()})
        self._show(self.params["steps"], row, finalize=True)
        with self._writer.as_default(step=epoch + 1):
            for name, value in row.items():
                tf.summary.scalar(name, value)
        self.history.append({"epoch": epoch + 1, **row})
        text = io.StringIO()
        writer = csv.DictWriter(text, self.history[0])
        writer.writeheader()
        writer.writerows(self.history)
        atomic.write_text(self._history_path, text.getvalue())

    def on_train_end(self, logs: dict | None = None) -> None:
        self._writer.close()

"""history.csv and TensorBoard's scalars."""

import csv
import io
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.core import atomic, ownership
from hornwork.core.run_directory import EVENT_FILES, Run
from hornwork.training.selection import History

_Event = tf.compat.v1.Event


def as_scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return metrics as floats. A per-class metric, such as `F1Score`, becomes `name/0`, …."""
    scalars = {}
    for name, value in metrics.items():
        values = np.ravel(
            keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value
        )
        for index, x in enumerate(values):
            scalars[name if len(values) == 1 else f"{name}/{index}"] = float(x)
    return scalars


class HistoryWriter:
    """Rewrites the logs from a checkpoint's history, so that no epoch is missing or repeated."""

    def __init__(self, run: Run, history: History) -> None:
        self._table = run.history
        self._path = run.tensorboard / f"events.out.tfevents.{time.time():.0f}.hornwork"
        for events in ownership.own_files(run.tensorboard, [EVENT_FILES]):
            events.unlink()
        run.tensorboard.mkdir(exist_ok=True)
        self._path.touch()  # Python's errors name the cause better than TensorFlow's.
        # `tf.summary` writes in the background, where a full disk would go unreported.
        self._events, self._written = tf.io.TFRecordWriter(os.fsencode(self._path)), 0
        self._append([_Event(file_version="brain.Event:2")])
        self.write(history)

    def write(self, history: History) -> None:
        self._append(map(_as_event, history[self._written :]))
        self._written = len(history)
        text = io.StringIO()
        writer = csv.DictWriter(text, dict.fromkeys(name for row in history for name in row))
        writer.writeheader()
        writer.writerows(history)
        atomic.write_text(self._table, text.getvalue())

    def _append(self, events: Iterable[Any]) -> None:
        try:
            for event in events:
                self._events.write(event.SerializeToString())
            self._events.flush()
        except tf.errors.OpError as error:
            cause = error.message.rpartition("; ")[2].partition(" [")[0]
            raise OSError(None, cause, str(self._path)) from None


def _as_event(row: Mapping[str, float]) -> Any:
    values = [{"tag": name, "simple_value": x} for name, x in row.items() if name != "epoch"]
    return _Event(wall_time=time.time(), step=row["epoch"], summary={"value": values})

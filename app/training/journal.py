"""history.csv and TensorBoard's scalars."""

import csv
import io
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from hornwork import atomic
from hornwork.runs import Run
from hornwork.training.selection import History


def as_scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    """A metric with a value for each class, such as Keras' `F1Score`, gives `name/0` and so on."""
    scalars = {}
    for name, value in metrics.items():
        values = np.ravel(
            keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value
        )
        for place, x in enumerate(values):
            scalars[name if len(values) == 1 else f"{name}/{place}"] = float(x)
    return scalars


class Journal:
    """Starts again from a checkpoint's history, so that no epoch is missing or there twice."""

    def __init__(self, run: Run, history: History) -> None:
        self._table = run.history
        self._events = run.tensorboard / f"events.out.tfevents.{time.time():.0f}.hornwork"
        shutil.rmtree(run.tensorboard, ignore_errors=True)
        run.tensorboard.mkdir()
        _append(self._events, [event_pb2.Event(file_version="brain.Event:2")])
        self._written = 0
        self.write(history)

    def write(self, history: History) -> None:
        events = []
        for row in history[self._written :]:
            values = [
                {"tag": name, "simple_value": x} for name, x in row.items() if name != "epoch"
            ]
            summary = summary_pb2.Summary(value=values)
            events.append(
                event_pb2.Event(wall_time=time.time(), step=row["epoch"], summary=summary)
            )
        _append(self._events, events)
        self._written = len(history)

        text = io.StringIO()
        writer = csv.DictWriter(text, dict.fromkeys(name for row in history for name in row))
        writer.writeheader()
        writer.writerows(history)
        atomic.write_text(self._table, text.getvalue())


def _append(path: Path, events: list) -> None:
    # TensorFlow's writer works in the background, where a full disk would go unreported.
    with atomic.naming(path), path.open("ab") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())

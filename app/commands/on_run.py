"""The commands that use a finished run."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hornwork.core.errors import UserError
from hornwork.core.options import refuse_unknown
from hornwork.core.outputs import Outputs
from hornwork.core.run_directory import Run
from hornwork.flags.fields import fields_of, pick
from hornwork.tasks import stored
from hornwork.tasks.base import Task
from hornwork.training.devices import Devices
from hornwork.training.loading import load
from hornwork.training.runtime import Runtime


def evaluate(run_dir: str | Path, data: str | Path = "", **flags: Any) -> dict[str, float]:
    """Return a run's metrics on its validation set, or on `data`.

    `flags` are task and runtime flags. A custom task must be named again as `task`.
    """
    task, metadata, connected = open_run(run_dir, "evaluate", flags)
    with connected.scope():
        return dict(task.score(load(run_dir), task.read_validation(str(data), metadata), metadata))


def predict(
    run_dir: str | Path, inputs: str | Path | Iterable[str | Path] = (), **flags: Any
) -> list[dict[str, Any]]:
    """Return one JSON-serializable record for each input.

    `flags` are task flags, such as `gallery`. A task that writes images also takes `output`, the
    folder to write to, and `overwrite`.
    """
    return list(stream_predictions(run_dir, inputs, **flags))


def stream_predictions(
    run_dir: str | Path,
    inputs: str | Path | Iterable[str | Path],
    output: str | Path = "",
    overwrite: bool = False,
    **flags: Any,
) -> Iterator[dict[str, Any]]:
    task, metadata, connected = open_run(run_dir, "predict", flags)
    if output and not task.writes_files:
        raise UserError("This task writes no files, so it takes no `output`.")
    texts = as_texts(inputs)
    files = Outputs(output, overwrite, texts)
    with connected.scope():
        yield from task.predict(load(run_dir), texts, metadata, files)


def as_texts(values: str | Path | Iterable[str | Path]) -> list[str]:
    return [str(x) for x in ([values] if isinstance(values, str | Path) else values)]


def open_run(run_dir: str | Path, command: str, flags: dict[str, Any]) -> tuple[Task, Any, Devices]:
    task, _, metadata = stored.read(Run(run_dir), flags.pop("task", ""))
    refuse_unknown(flags, fields_of(type(task), Runtime, command=command), command)
    runtime = Runtime(**pick(Runtime, flags))
    if runtime.has_peers:
        raise UserError(f"Run {command} as one process, without torchrun.")
    return dataclasses.replace(task, **pick(type(task), flags)), metadata, runtime.connect()

"""The commands that use a finished run."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hornwork import serving
from hornwork.commands.loading import load
from hornwork.commands.options import refuse_unknown
from hornwork.errors import UserError
from hornwork.flags.fields import fields_of, pick
from hornwork.outputs import Outputs
from hornwork.runs import Run
from hornwork.tasks.base import Facts, Task
from hornwork.training.devices import Devices
from hornwork.training.runtime import Runtime


def evaluate(run_dir: str | Path, data: str | Path = "", **flags: Any) -> dict[str, float]:
    """Score a run on its own validation examples, or on those in `data`."""
    task, facts, spread = _open(run_dir, "evaluate", flags)
    with spread.scope():
        return task.score(load(run_dir), task.read_validation(str(data), facts), facts)


def predict(
    run_dir: str | Path, inputs: str | Path | Iterable[str | Path] = (), **flags: Any
) -> list[dict[str, Any]]:
    """Return one JSON-ready record for each input.

    `flags` are the task's, such as `gallery`. A task that writes pictures takes their folder as
    `output`, and `overwrite`.
    """
    return list(stream_predictions(run_dir, inputs, **flags))


def stream_predictions(
    run_dir: str | Path,
    inputs: str | Path | Iterable[str | Path],
    output: str | Path = "",
    overwrite: bool = False,
    **flags: Any,
) -> Iterator[dict[str, Any]]:
    task, facts, spread = _open(run_dir, "predict", flags)
    if output and not task.writes_files:
        raise UserError("This task writes no files, so it takes no `output`.")
    given = [inputs] if isinstance(inputs, str | Path) else inputs
    files = Outputs(output, overwrite)
    with spread.scope():
        yield from task.predict(load(run_dir), [str(x) for x in given], facts, files)


def export(run_dir: str | Path, format: str = "saved_model") -> Path:
    """Write the run's SavedModel, check it against the Keras model, and return its path."""
    if format != "saved_model":
        raise UserError(f"--format must be saved_model, not {format!r}.")
    run = Run(run_dir)
    task, _, facts = run.read()
    serving.export(task.serving(load(run_dir), facts), run)
    return run.saved_model


def _open(run_dir: str | Path, command: str, flags: dict[str, Any]) -> tuple[Task, Facts, Devices]:
    task, _, facts = Run(run_dir).read()
    refuse_unknown(flags, fields_of(type(task), Runtime, command=command), command)
    runtime = Runtime(**pick(Runtime, flags))
    if runtime.has_peers:
        raise UserError(f"Run {command} as one process, without torchrun.")
    return dataclasses.replace(task, **pick(type(task), flags)), facts, runtime.connect()

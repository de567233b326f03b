"""The commands that use a finished run."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hornwork.commands import results, spreadsheets
from hornwork.core import atomic, ownership
from hornwork.core.errors import UserError
from hornwork.core.options import refuse_unknown
from hornwork.core.outputs import Outputs
from hornwork.core.run_directory import Run
from hornwork.flags.fields import fields_of, paths_of, pick
from hornwork.tasks import stored
from hornwork.tasks.base import Evaluation, Task
from hornwork.training.devices import Devices
from hornwork.training.loading import load
from hornwork.training.runtime import Runtime


def evaluate(
    run_dir: str | Path,
    data: str | Path = "",
    *,
    output: str | Path = "",
    overwrite: bool = False,
    **flags: Any,
) -> dict[str, float]:
    """Return a run's metrics on its validation set, or on `data`.

    `output` is a new CSV file, which gets a row for each example, highest loss first.
    `flags` are task and runtime flags. A custom task must be named again as `task`.
    """
    task, metadata, connected = open_run(run_dir, "evaluate", flags)
    if output and Path(output).suffix.lower() != ".csv":
        raise UserError(f"--output must end in .csv, unlike {output}.")
    sources = [x for x in (data, *paths_of(task).values()) if x]
    path = new_file(output, overwrite, [*sources, *Run(run_dir).own_files()]) if output else None
    with connected.scope():
        model, examples = load(run_dir), task.read_validation(str(data), metadata)
        evaluation = Evaluation.of(task.score(model, examples, metadata))
        if path:
            if not evaluation.by_example:
                raise UserError("This task scores no single examples, so it takes no --output.")
            spreadsheets.write_examples(path, evaluation.by_example())
    results.verdict(evaluation, "this data")
    return evaluation.with_headline()


def new_file(output: str | Path, overwrite: bool, inputs: Sequence[str | Path]) -> Path:
    """Return the path of an --output file, after checking that writing it loses nothing."""
    path = Path(output).expanduser()
    if path.suffix.lower() == ".jsonl":  # From a folder, tasks read only images and sounds.
        inputs = [x for x in inputs if not os.path.isdir(x)]  # noqa: PTH112
    ownership.refuse_inputs([path], inputs, "Name another --output.")
    if path.is_dir() or (path.exists() and not overwrite):
        raise UserError(f"{path} exists. Name a new file, or pass --overwrite to replace a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_predictions(
    run_dir: str | Path, inputs: Sequence[str], output: str, overwrite: bool, **flags: Any
) -> None:
    """Write the records of `predict` to a CSV file, or else to a JSON Lines file."""
    sources = [*inputs, *filter(None, [flags.get("gallery")]), *Run(run_dir).own_files()]
    path = new_file(output, overwrite, sources)
    records = stream_predictions(run_dir, inputs, **flags)
    if path.suffix.lower() == ".csv":
        spreadsheets.write_predictions(path, records)
        return
    with atomic.replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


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

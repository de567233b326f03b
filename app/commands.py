"""Train, evaluate, predict and export, written once for all tasks and for notebooks."""

import dataclasses
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras

from hornwork import atomic, layers, losses, models, serving  # noqa: F401 (registers the classes)
from hornwork.console import say
from hornwork.errors import UserError
from hornwork.flags.fields import fields_of, pick
from hornwork.flags.parsing import suggestion
from hornwork.report.page import write_report
from hornwork.runs import Run, write_json
from hornwork.tasks.base import Facts, Task
from hornwork.training import loop
from hornwork.training.runtime import Runtime


def train(
    task: Task, run_dir: str | Path, *, overwrite: bool = False, **runtime_flags: Any
) -> dict[str, float]:
    """Train `task`, write the run directory, and return the final validation metrics.

    `runtime_flags` are those of the command line, such as `seed` and `precision`.
    """
    _refuse_unknown(runtime_flags, fields_of(Runtime), "train")
    run, runtime = Run(run_dir), Runtime(**runtime_flags).resolved()
    run.check_free(overwrite)
    task = task.resolved()
    training, validation, facts = task.read_training(runtime.seed)
    say(f"Training on {len(training):,} examples, validating on {len(validation):,}.")

    with runtime.scope():
        model = task.build_model(facts)
        run.start(task, runtime, facts, overwrite)
        history = loop.fit(model, task, training, validation, facts, runtime.seed, run)

    # What is stored and served is float32, and free of the optimizer.
    with Runtime().scope():
        final = task.build_model(facts)
    final.set_weights(model.get_weights())
    with atomic.replacing(run.model) as draft:
        final.save(draft)
    scores = task.score(final, validation, facts)
    write_json(run.metrics, scores)
    write_report(run, scores, history, task.illustrate(final, validation, facts))
    export(run.path)
    run.finish()
    say(f"Wrote {run.path}. Open {run.report} to see how it went.")
    return scores


def evaluate(run_dir: str | Path, data: str | Path = "", **flags: Any) -> dict[str, float]:
    """Score a run on its own validation examples, or on those in `data`."""
    task, facts = _open(run_dir, "evaluate", flags)
    return task.score(load(run_dir), task.read_validation(str(data), facts), facts)


def predict(
    run_dir: str | Path, inputs: str | Path | Iterable[str | Path], **flags: Any
) -> list[dict[str, Any]]:
    """Return one JSON-ready record for each input. `flags` are the task's, such as `gallery`."""
    return list(stream_predictions(run_dir, inputs, **flags))


def stream_predictions(
    run_dir: str | Path, inputs: str | Path | Iterable[str | Path], **flags: Any
) -> Iterator[dict[str, Any]]:
    task, facts = _open(run_dir, "predict", flags)
    given = [inputs] if isinstance(inputs, str | Path) else inputs
    return task.predict(load(run_dir), [os.fspath(x) for x in given], facts)


def export(run_dir: str | Path, format: str = "saved_model") -> Path:
    """Write the run's SavedModel, check it against the Keras model, and return its path."""
    if format != "saved_model":
        raise UserError(f"--format must be saved_model, not {format!r}.")
    run = Run(run_dir)
    task, _, facts = run.read()
    serving.export(load(run_dir), task.serving(facts), run)
    return run.saved_model


def load(path: str | Path) -> keras.Model:
    """Load the model of a run directory, or a `.keras` file, with Keras' safe mode on."""
    file = Path(path).expanduser()
    if file.suffix != ".keras" or file.is_dir():
        run = Run(path)
        run.read_record()
        file = run.model
    if not file.is_file():
        raise UserError(f"{file} does not exist. A run writes it when its training ends.")
    if not zipfile.is_zipfile(file):
        raise UserError(f"{file} is damaged: it is not a whole .keras file.")
    return keras.saving.load_model(file, safe_mode=True)


def _open(run_dir: str | Path, command: str, flags: dict[str, Any]) -> tuple[Task, Facts]:
    task, _, facts = Run(run_dir).read()
    _refuse_unknown(flags, fields_of(type(task), Runtime, command=command), command)
    Runtime(**pick(Runtime, flags)).resolved()
    return dataclasses.replace(task, **pick(type(task), flags)), facts


def _refuse_unknown(flags: dict[str, Any], fields: list[dataclasses.Field], command: str) -> None:
    known = [field.name for field in fields]
    for name in flags:
        if name not in known:
            raise UserError(f"{command} has no option {name!r}.{suggestion(name, known)}")

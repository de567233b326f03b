"""The `train` command, which turns a task into a complete run directory."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any, NamedTuple

import keras

from hornwork.commands import results
from hornwork.core import atomic
from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.options import refuse_unknown
from hornwork.core.run_directory import Run, write_json
from hornwork.exporting.checked import check_exportable, export
from hornwork.flags.fields import changes, fields_of, fixed_values, paths_of, pick, values_of
from hornwork.ops.split_variables import row_layout
from hornwork.report import page
from hornwork.tasks import fitting, stored
from hornwork.tasks.base import Evaluation, Task
from hornwork.tasks.choosing import Chooser
from hornwork.training import checkpoints, devices, loop, state, transfer
from hornwork.training.devices.layouts import split_axis
from hornwork.training.loading import load
from hornwork.training.recipe import Recipe
from hornwork.training.runtime import Runtime, numerics
from hornwork.training.selection import Selection


class _Request(NamedTuple):
    task: Task
    runtime: Runtime
    run: Run
    overwrite: bool
    resume: bool
    resumed: stored.StoredTask | None  # The stored run, if it has a checkpoint to resume from.


class _Data(NamedTuple):
    training: Sized
    validation: Sized
    metadata: Mapping[str, Any]


class _Trained(NamedTuple):
    weights: list
    history: list[dict[str, float]]
    evaluation: dict[str, float] | None  # The last epoch's metrics, if they apply to `weights`.


def train(
    task: Task,
    run_dir: str | Path,
    *,
    overwrite: bool = False,
    resume: bool = False,
    **runtime_flags: Any,
) -> dict[str, float]:
    """Train `task`, write the run directory, and return the final validation metrics.

    `runtime_flags` are those of the command line, such as `seed`, `precision` and `devices`. With
    several processes, only the first writes files and returns metrics. The others return {}.
    """
    refuse_unknown(runtime_flags, fields_of(Runtime), "train")
    if not isinstance(task, Task):
        raise UserError(f"train needs a task, such as tasks.Classify(data=…), not {task!r}.")
    check_exportable(task)
    if resume and overwrite:
        raise UserError("Give --resume or --overwrite, not both.")
    run, runtime = Run(run_dir), Runtime(**runtime_flags).resolved()
    resumed = stored.read(run) if resume and run.has_checkpoints else None
    connected = runtime.connect()  # First, since choosing may import keras-nlp.
    chooser = Chooser(task, resumed.task if resumed else None)
    request = _Request(chooser.task, runtime, run, overwrite, resume, resumed)
    with contextlib.ExitStack() as lock, runtime.kernels():
        with connected.scope(), numerics(runtime.precision, runtime.seed):
            data = _read(request)
            request = request._replace(task=chooser.for_examples(data.training))
            trained = _fit(request, data, lock)
        connected.disconnect()
        return _store(request, data, trained) if connected.is_chief else {}


def _read(request: _Request) -> _Data:
    task, runtime, active = request.task, request.runtime, devices.current()
    if active.is_chief:  # Reading can be slow, so check the run directory first.
        _check_directory(request, {})
    stored_metadata = request.resumed.metadata if request.resumed else None
    data = _Data(*fitting.read_training(task, runtime.seed, stored_metadata))
    active.check_same(
        [fixed_values(task, type(task)), runtime.precision, data.metadata, len(data.validation)],
        "The processes differ in their flags or their data. Give all of them the same.",
    )
    active.announce(runtime.precision)
    results.announce_sizes(data.training, data.validation)
    return data


def _fit(request: _Request, data: _Data, lock: contextlib.ExitStack) -> _Trained:
    """Train the model. The run directory stays locked until `lock` is closed."""
    task, runtime, run, active = request.task, request.runtime, request.run, devices.current()
    model, training_model, batches, setup = fitting.prepare(
        task, data.training, data.metadata, runtime.seed
    )
    _log_sharding(model, runtime)
    loop.check_monitor(task, lambda: task.score(model, data.validation, data.metadata))
    if active.is_chief:  # Another run may have taken the directory while the data was read.
        lock.enter_context(run.locked())
        _check_directory(request, data.metadata)

    start = loop.starting_point(training_model, task, batches, run, request.resume)
    if task.init_from and not start.step:
        transfer.load_matching_weights(
            model, _weights_to_start_from(task, data.metadata), task.init_from
        )
    if setup.initialize and not start.step:
        setup.initialize(runtime.seed)
    if active.is_chief:
        _write_record(request, data.metadata, start, loop.is_over(task, batches, start))

    epochs, evaluation = itertools.count(len(start.history) + 1), None

    def validate() -> dict[str, float]:
        nonlocal evaluation
        if setup.epoch_picture and (picture := setup.epoch_picture()) and active.is_chief:
            run.samples.mkdir(exist_ok=True)
            with atomic.replacing(run.sample_at(next(epochs))) as draft:
                picture.save(draft)
        evaluation = None  # Free the previous epoch's predictions first.
        evaluation = task.score(model, data.validation, data.metadata)
        return evaluation

    history = loop.train(training_model, task, batches, validate, run, start)
    # The saved model runs in float32 on one device, so reuse only metrics computed that way.
    is_as_saved = runtime.precision == "float32" and active.replicas == runtime.model_parallel == 1
    is_final = is_as_saved and Selection(task).best_epoch(history) == history[-1]["epoch"]
    return _Trained(state.read(model.weights), history, evaluation if is_final else None)


def _write_record(
    request: _Request, metadata: Mapping[str, Any], start: checkpoints.Checkpoint, is_over: bool
) -> None:
    task, runtime, run = request.task, request.runtime, request.run
    if not start.step:
        run.move_to_replaced()
        stored.write(run, task, runtime, metadata)
        return
    old = request.resumed or stored.read(run)
    if is_over:  # No step remains, so keep the recipe and runtime that trained the model.
        task = dataclasses.replace(task, **pick(Recipe, values_of(old.task)))
        write_json(run.record, old.metadata)
        stored.write_flags(run, task, old.runtime)
    else:  # Keep the saved model's threshold until this training replaces the model.
        stored.write(run, task, runtime, {**old.metadata, **metadata})


def _check_directory(request: _Request, metadata: Mapping[str, Any]) -> None:
    """Raise if the directory is in use, or if the run to resume had other flags or data."""
    run = request.run
    if not request.resume:
        run.check_free(request.overwrite)
        run.refuse_inputs(paths_of(request.task))
    elif run.has_checkpoints:
        _check_unchanged(request.resumed or stored.read(run), request, metadata)
    elif run.model.exists():
        raise UserError(
            f"{run.path} has finished and has no checkpoints to resume from. To train its model "
            f"further, start a new run with --init_from={run.path}."
        )
    else:
        run.check_free(overwrite=True)
        run.refuse_inputs(paths_of(request.task))


def _check_unchanged(old: stored.StoredTask, new: _Request, metadata: Mapping[str, Any]) -> None:
    def fixed(task: Task, runtime: Runtime) -> dict[str, Any]:
        return {**fixed_values(task, type(task)), **fixed_values(runtime, Runtime)}

    if type(old.task) is not type(new.task):
        raise UserError(f"Cannot resume with other flags: --task was {old.metadata['task']}.")
    if changed := changes(fixed(old.task, old.runtime), fixed(new.task, new.runtime), "--"):
        raise UserError(f"Cannot resume with other flags: {changed}.")
    if names := [name for name in metadata if metadata[name] != old.metadata.get(name)]:
        raise UserError(
            f"Cannot resume: the data has changed, and {names[0]} no longer matches run.json. "
            "Restore the data, or start a new run."
        )


def _log_sharding(model: keras.Model, runtime: Runtime) -> None:
    if by_class := [x.path for x in model.weights if row_layout(x)]:
        logger.info(f"Sharded by class over all devices: {', '.join(by_class)}.")
    if (shards := runtime.model_parallel) > 1:
        others = (x for x in model.weights if not row_layout(x))
        sharded = [x.path for x in others if split_axis(x, shards) is not None]
        if sharded or not by_class:
            logger.info(f"Sharded {shards} ways: {', '.join(sharded) or 'no weights'}.")


def _weights_to_start_from(task: Task, metadata: Mapping[str, Any]) -> dict[str, Any]:
    source, _, source_metadata = stored.read(Run(task.init_from))
    is_same_head = all(source_metadata.get(x) == metadata.get(x) for x in source.head_metadata)
    # A loaded model's weight paths differ from those of a freshly built one.
    built = source.build_model(source_metadata)
    values = state.read(load(task.init_from).weights)
    return transfer.by_path(built, "" if is_same_head else source.head, values)


def _store(request: _Request, data: _Data, trained: _Trained) -> dict[str, float]:
    """Save the model in float32, unsharded and without its optimizer, then report and export."""
    task, run = request.task, request.run
    with numerics("float32", seed=0):
        model = task.build_model(data.metadata)
    model.set_weights(trained.weights)
    logger.info("Scoring the model, and writing the report.")
    with devices.current().scope():
        with atomic.replacing(run.model) as draft:
            model.save(draft)
            # Score before the rename, so a stop cannot pair the new model with the old threshold.
            scores = trained.evaluation or task.score(model, data.validation, data.metadata)
        evaluation = Evaluation.of(scores)
        if evaluation.metadata:
            write_json(run.record, {**run.read_record(), **evaluation.metadata})
        metrics, notes = results.judge(task, model, evaluation, trained.history, data.metadata)
        write_json(run.metrics, metrics)
        for stale in (run.onnx, run.litert):  # These hold the model from before a resume.
            stale.unlink(missing_ok=True)
        opening = [
            page.data_section(results.data_summary(task, *data)),
            page.scores_section(evaluation, metrics, notes),
        ]
        page.write_report(run, opening, trained.history, evaluation.report_sections())
    export(run.path)
    run.finish()
    logger.info(f"Wrote {run.path}. Open {run.report} for the results.")
    return metrics

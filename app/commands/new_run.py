"""Training: from a task to a whole run directory."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any, NamedTuple

import keras

from hornwork.core import atomic
from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.options import refuse_unknown
from hornwork.core.run_directory import Run, write_json
from hornwork.exporting.checked import check_exportable, export
from hornwork.flags.fields import changes, fields_of, fixed_values, paths_of, pick, values_of
from hornwork.ops.split_variables import row_layout
from hornwork.report.page import write_report
from hornwork.tasks import fitting, stored
from hornwork.tasks.base import Evaluation, Task, resolve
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
    resumed: stored.StoredTask | None  # The run as it is stored, if it has a checkpoint to resume.


class _Data(NamedTuple):
    training: Sized
    validation: Sized
    metadata: Mapping[str, Any]


class _Trained(NamedTuple):
    weights: list
    history: list[dict[str, float]]
    evaluation: dict[str, float] | None  # Of these weights, if the last epoch has made one.


def train(
    task: Task,
    run_dir: str | Path,
    *,
    overwrite: bool = False,
    resume: bool = False,
    **runtime_flags: Any,
) -> dict[str, float]:
    """Train `task`, write the run directory, and return the final validation metrics.

    `runtime_flags` are those of the command line, such as `seed`, `precision` and `devices`. Of
    several processes, the first writes the files and returns the metrics, and the others none.
    """
    refuse_unknown(runtime_flags, fields_of(Runtime), "train")
    if not isinstance(task, Task):
        raise UserError(f"train needs a task, such as tasks.Classify(data=…), not {task!r}.")
    check_exportable(task)
    if resume and overwrite:
        raise UserError("Give --resume or --overwrite, not both.")
    run, runtime = Run(run_dir), Runtime(**runtime_flags).resolved()
    resumed = stored.read(run) if resume and run.has_checkpoints else None
    task = resolve(task, resumed.task if resumed else None)
    request, connected = _Request(task, runtime, run, overwrite, resume, resumed), runtime.connect()
    with contextlib.ExitStack() as lock, runtime.kernels():
        with connected.scope(), numerics(runtime.precision, runtime.seed):
            data = _read(request)
            trained = _fit(request, data, lock)
        connected.disconnect()
        return _store(request, data, trained) if connected.is_chief else {}


def _read(request: _Request) -> _Data:
    task, runtime, active = request.task, request.runtime, devices.current()
    if active.is_chief:  # Reading may take long, so a taken directory is refused first.
        _check_directory(request, {})
    stored_metadata = request.resumed.metadata if request.resumed else None
    data = _Data(*fitting.read_training(task, runtime.seed, stored_metadata))
    active.check_same(
        [fixed_values(task, type(task)), runtime.precision, data.metadata, len(data.validation)],
        "The processes differ in their flags or their data.",
    )
    active.announce(runtime.precision)
    logger.info(
        f"Training on {len(data.training):,} examples, validating on {len(data.validation):,}."
    )
    return data


def _fit(request: _Request, data: _Data, lock: contextlib.ExitStack) -> _Trained:
    """Train the model. The run directory stays locked until `lock` ends."""
    task, runtime, run, active = request.task, request.runtime, request.run, devices.current()
    model, training_model, batches, setup = fitting.prepare(
        task, data.training, data.metadata, runtime.seed
    )
    _report_split(model, runtime)
    loop.check_monitor(task, lambda: task.score(model, data.validation, data.metadata))
    if active.is_chief:  # Another run may have come here while this one read its data.
        lock.enter_context(run.locked())
        _check_directory(request, data.metadata)

    start = loop.starting_point(training_model, task, batches, run, request.resume)
    if task.init_from and not start.step:
        transfer.start_from(model, _weights_to_start_from(task, data.metadata), task.init_from)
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
        evaluation = None  # The last epoch's predictions are freed before the next are made.
        evaluation = task.score(model, data.validation, data.metadata)
        return evaluation

    history = loop.train(training_model, task, batches, validate, run, start)
    # The stored model computes in float32 on one device, and its scores must be its own.
    is_as_stored = runtime.precision == "float32" and active.replicas == runtime.model_parallel == 1
    is_final = is_as_stored and Selection(task).best_epoch(history) == history[-1]["epoch"]
    return _Trained(state.read(model.weights), history, evaluation if is_final else None)


def _write_record(
    request: _Request, metadata: Mapping[str, Any], start: checkpoints.Checkpoint, is_over: bool
) -> None:
    task, runtime, run = request.task, request.runtime, request.run
    if not start.step:
        run.set_aside()
        stored.write(run, task, runtime, metadata)
        return
    old = request.resumed or stored.read(run)
    if is_over:  # The new recipe and devices would train no step.
        task = dataclasses.replace(task, **pick(Recipe, values_of(old.task)))
        write_json(run.record, old.metadata)
        stored.write_flags(run, task, old.runtime)
    else:  # A threshold belongs to the stored model, which stays until this training has finished.
        stored.write(run, task, runtime, {**old.metadata, **metadata})


def _check_directory(request: _Request, metadata: Mapping[str, Any]) -> None:
    """Refuse one that is taken, or whose run had other flags or data than this one."""
    run = request.run
    if not request.resume:
        run.check_free(request.overwrite)
        run.refuse_inputs(paths_of(request.task))
    elif run.has_checkpoints:
        _check_unchanged(request.resumed or stored.read(run), request, metadata)
    elif run.model.exists():
        raise UserError(
            f"{run.path} has finished and has no checkpoints. To train its model further, give it "
            "as --init_from to a new run."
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
        raise UserError(f"Cannot resume: the data has changed, and with it the run's {names[0]}.")


def _report_split(model: keras.Model, runtime: Runtime) -> None:
    if by_class := [x.path for x in model.weights if row_layout(x)]:
        logger.info(f"Split by class over all devices: {', '.join(by_class)}.")
    if (shards := runtime.model_parallel) > 1:
        others = (x for x in model.weights if not row_layout(x))
        split = [x.path for x in others if split_axis(x, shards) is not None]
        if split or not by_class:
            logger.info(f"Split {shards} ways: {', '.join(split) or 'no weight'}.")


def _weights_to_start_from(task: Task, metadata: Mapping[str, Any]) -> dict[str, Any]:
    source, _, known = stored.read(Run(task.init_from))
    is_same_head = all(known.get(x) == metadata.get(x) for x in source.head_metadata)
    # Loading gives weights other paths than building does.
    built = source.build_model(known)
    values = state.read(load(task.init_from).weights)
    return transfer.by_path(built, "" if is_same_head else source.head, values)


def _store(request: _Request, data: _Data, trained: _Trained) -> dict[str, float]:
    """What is stored and served is float32, on one device, and free of the optimizer."""
    task, run = request.task, request.run
    with numerics("float32", seed=0):
        model = task.build_model(data.metadata)
    model.set_weights(trained.weights)
    logger.info("Scoring the model, and writing the report.")
    with devices.current().scope():
        with atomic.replacing(run.model) as draft:
            model.save(draft)
            # A stop while it is scored must not leave the new model with the old threshold.
            scores = trained.evaluation or task.score(model, data.validation, data.metadata)
        evaluation = scores if isinstance(scores, Evaluation) else Evaluation(scores)
        if evaluation.metadata:
            write_json(run.record, {**run.read_record(), **evaluation.metadata})
        write_json(run.metrics, scores)
        for stale in (run.onnx, run.litert):  # These hold the model from before a resume.
            stale.unlink(missing_ok=True)
        write_report(run, scores, trained.history, evaluation.report_sections())
    export(run.path)
    run.finish()
    logger.info(f"Wrote {run.path}. Open {run.report} to see how it went.")
    return dict(scores)

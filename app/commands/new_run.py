"""Training: from a task to a whole run directory."""

import contextlib
import functools
import itertools
from pathlib import Path
from typing import Any

import keras

from hornwork import atomic
from hornwork.commands.exporting import check_exportable, export
from hornwork.commands.options import refuse_unknown
from hornwork.console import say
from hornwork.errors import UserError
from hornwork.flags.fields import fields_of, fixed_values
from hornwork.loading import load
from hornwork.report.page import write_report
from hornwork.runs import Run, write_json
from hornwork.tasks.base import Facts, Task
from hornwork.training import devices, loop, state, transfer
from hornwork.training.batches import Batches
from hornwork.training.layouts import split_axis
from hornwork.training.runtime import Runtime, numerics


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
    run, runtime, task = Run(run_dir), Runtime(**runtime_flags).resolved(), task.resolved()
    spread = runtime.connect()
    with contextlib.ExitStack() as lock, runtime.kernels():
        with spread.scope(), numerics(runtime.precision, runtime.seed):
            if spread.is_chief:
                _check_directory(run, task, runtime, overwrite, resume)
            training, validation, facts = task.read_training(runtime.seed)
            spread.check_same(
                [fixed_values(task, type(task)), runtime.precision, facts, len(validation)],
                "The processes differ in their flags or their data.",
            )
            batches = Batches.of_task(task, training, facts, runtime.seed)
            spread.announce(runtime.precision)
            say(f"Training on {len(training):,} examples, validating on {len(validation):,}.")
            model = task.build_model(facts)
            _report_split(model, runtime)
            validate = functools.partial(task.score, model, validation, facts)
            trainer = task.trainer(model, batches.size)
            loop.compile_model(trainer, task, batches, **task.objective(facts))
            loop.check_monitor(task, validate)

            if spread.is_chief:  # Another run may have come here while this one read its data.
                lock.enter_context(run.locked())
                _check_directory(run, task, runtime, overwrite, resume, facts)
            start = loop.starting_point(trainer, task, batches, run, resume)
            if task.init_from and not start.step:
                transfer.start_from(model, _weights_to_start_from(task, facts), task.init_from)
            task.fill(model, training)
            if spread.is_chief:
                if not start.step:
                    run.set_aside()
                run.describe(task, runtime, facts)
            epochs = itertools.count(len(start.history) + 1)

            def review() -> dict[str, float]:
                if (picture := task.samples(model, facts)) and spread.is_chief:
                    run.samples.mkdir(exist_ok=True)
                    with atomic.replacing(run.sample_at(next(epochs))) as draft:
                        picture.save(draft)
                return validate()

            history = loop.train(trainer, task, batches, review, run, start)
            weights = state.read(model.weights)
        spread.disconnect()
        return _store(run, task, facts, weights, validation, history) if spread.is_chief else {}


def _check_directory(
    run: Run,
    task: Task,
    runtime: Runtime,
    overwrite: bool,
    resume: bool,
    facts: Facts | None = None,
) -> None:
    if not resume:
        run.check_free(overwrite)
    elif (old := run.check_resumable(task, runtime)) and facts:
        for name in (x for x in facts if facts[x] != old.get(x)):
            raise UserError(f"Cannot resume: the data has changed, and with it the run's {name}.")


def _report_split(model: keras.Model, runtime: Runtime) -> None:
    if runtime.model_parallel > 1:
        split = [x.path for x in model.weights if split_axis(x, runtime.model_parallel) is not None]
        say(f"Split {runtime.model_parallel} ways: {', '.join(split) or 'no weight'}.")


def _weights_to_start_from(task: Task, facts: Facts) -> dict[str, Any]:
    source, _, source_facts = Run(task.init_from).read()
    is_same_head = all(source_facts.get(x) == facts.get(x) for x in source.head_facts)
    # Loading gives weights other paths than building does.
    built = source.build_model(source_facts)
    values = state.read(load(task.init_from).weights)
    return transfer.by_path(built, "" if is_same_head else source.head, values)


def _store(
    run: Run, task: Task, facts: Facts, weights: list, validation: Any, history: list
) -> dict[str, float]:
    """What is stored and served is float32, on one device, and free of the optimizer."""
    with numerics("float32", seed=0):
        model = task.build_model(facts)
    model.set_weights(weights)
    for stale in (run.onnx, run.litert):  # Of the model before a resume.
        stale.unlink(missing_ok=True)
    with atomic.replacing(run.model) as draft:
        model.save(draft)
    with devices.current().scope():
        scores = task.score(model, validation, facts)
        write_json(run.metrics, scores)
        write_report(run, scores, history, task.illustrate(model, validation, facts))
    export(run.path)
    run.finish()
    say(f"Wrote {run.path}. Open {run.report} to see how it went.")
    return scores

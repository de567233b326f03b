"""The `search` command, which finds the flags of the best network for a `Classify` task."""

import csv
import functools
import io
import json
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hornwork.core import atomic, extras
from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.options import refuse_unknown
from hornwork.flags import files
from hornwork.flags.fields import changes, fields_of, fixed_values, pick, values_of
from hornwork.searching import annealing
from hornwork.searching.annealing import Result
from hornwork.searching.options import Search
from hornwork.searching.space import SEARCHED, Space
from hornwork.tasks import fitting
from hornwork.tasks.base import Task, resolve
from hornwork.tasks.classify.task import Classify
from hornwork.tasks.shared.classification import Metadata
from hornwork.training import devices, loop
from hornwork.training.runtime import Runtime, numerics
from hornwork.training.selection import Selection

_JOURNAL, _TRIALS, _BEST = "study.journal", "trials.csv", "best.flags"
_COLUMNS = ("trial", "top1", "flops", *SEARCHED)


def search(task: Task, run_dir: str | Path, **flags: Any) -> dict[str, float]:
    """Search for the best MobileNet for `task`, and return its `top1` and `flops`.

    `flags` are those of the command line, such as `max_flops`, `trials` and `seed`. A second call
    with the same directory continues the search, or joins it if the first is still running.
    """
    refuse_unknown(flags, fields_of(Search, Runtime), "search")
    options, runtime = Search(**pick(Search, flags)), Runtime(**pick(Runtime, flags)).resolved()
    if not isinstance(task, Classify) or task.backbone != "mobilenet" or task.init_from:
        raise UserError("A search needs --task=classify, --backbone=mobilenet and no --init_from.")
    if task.expansions or task.widths or task.kernel_sizes:
        raise UserError(
            "A search chooses --expansions, --widths and --kernel_sizes. Leave them out."
        )
    if runtime.has_peers:
        raise UserError(
            "A search cannot use torchrun or --num_processes. Start each worker as a separate "
            "command with the same --run_dir."
        )
    optuna, task = extras.require("optuna", "search", "A search"), resolve(task)
    space, folder = Space(task, options.max_flops), Path(run_dir).expanduser()
    with runtime.connect().scope():
        data = task.read_training(runtime.seed)
        devices.current().announce(runtime.precision)
        settings = {
            **fixed_values(options, Search),
            **fixed_values(runtime, Runtime),
            **{name: x for name, x in values_of(task).items() if name != "data"},
            "data": [len(data[0]), len(data[1]), data[2]["class_names"]],
        }
        study = _open_study(optuna, folder, options.storage, settings)
        while len(results := _results(study)) < options.trials:
            trial = study.ask()
            chain = options.temperature, options.cooling, runtime.seed
            near = annealing.current(results, *chain) if options.strategy == "annealing" else None
            tried = [x.user_attrs["network"] for x in study.trials if "network" in x.user_attrs]
            rng = np.random.default_rng([runtime.seed, trial.number])
            if (candidate := annealing.propose(space, near, tried, rng)) is None:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
                logger.warning(
                    "The search ends early: it found no untried network under --max_flops."
                )
                break
            trial.set_user_attr("network", candidate)
            logger.info(
                f"Trial {trial.number}: {' '.join(files.render(space.flags(candidate)).split())}"
            )
            try:
                score = _train_briefly(space.task(candidate), runtime, *data)
            except BaseException:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
                raise
            study.tell(trial, score)
            _write_results(folder, space, _results(study))
    if not (results := _results(study)):
        raise UserError("No trial has finished. Raise --max_flops.")
    best = _write_results(folder, space, results)
    logger.info(
        f"Wrote {folder / _BEST}. Give it to `hornwork train` as --flagfile, with more --epochs."
    )
    return {"top1": best.score, "flops": space.flops(best.candidate)}


def _holds_other_files(folder: Path) -> bool:
    """Return whether `folder` holds files that no search wrote, going by the CSV's header."""
    patterns, table = [f"{_JOURNAL}*", ".*"], folder / _TRIALS
    if table.is_file() and table.read_bytes().startswith(",".join(_COLUMNS).encode()):
        patterns += [_TRIALS, _BEST]
    return any(not any(map(x.match, patterns)) for x in folder.glob("*"))


def _open_study(optuna: Any, folder: Path, url: str, settings: dict[str, Any]) -> Any:
    if folder.is_file() or _holds_other_files(folder):
        raise UserError(f"{folder} exists and is not a search. Choose a new --run_dir.")
    folder.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    journal = optuna.storages.journal
    storage = url or journal.JournalStorage(journal.JournalFileBackend(str(folder / _JOURNAL)))
    try:
        study = optuna.create_study(
            storage=storage,
            study_name=folder.resolve().name if url else "hornwork",
            direction="maximize",
            load_if_exists=True,
        )
    except Exception as error:  # SQLAlchemy and the drivers raise errors of many classes.
        raise UserError(f"Cannot open the study: {str(error).splitlines()[0]}") from None
    settings = json.loads(json.dumps(settings))
    if "settings" not in study.user_attrs:
        study.set_user_attr("settings", settings)
    if changed := changes(study.user_attrs["settings"], settings, "--"):
        raise UserError(f"Cannot continue the search in {folder} with other flags: {changed}.")
    return study


def _results(study: Any) -> list[Result]:
    """Return the finished trials in order of completion. Killed trials have no result."""
    done = sorted((x for x in study.trials if x.values), key=lambda x: x.datetime_complete)
    return [Result(x.number, x.user_attrs["network"], x.value) for x in done]


def _train_briefly(
    task: Classify, runtime: Runtime, training: Any, validation: Any, metadata: Metadata
) -> float:
    keras.backend.clear_session()
    with numerics(runtime.precision, runtime.seed):
        model, _, batches, setup = fitting.prepare(task, training, metadata, runtime.seed)
        start = loop.starting_point(model, task, batches, None, resume=False)
        if setup.initialize:
            setup.initialize(runtime.seed)
        validate = functools.partial(task.score, model, validation, metadata)
        history = loop.train(model, task, batches, validate, None, start)
    return history[Selection(task).best_epoch(history) - 1]["val_top1"]


def _write_results(folder: Path, space: Space, results: list[Result]) -> Result:
    """Write trials.csv and best.flags, and return the best result. Ties go to fewer FLOPs."""
    writer = csv.writer(table := io.StringIO())
    writer.writerow(_COLUMNS)
    for number, candidate, score in results:
        stages = map(files.as_text, space.flags(candidate).values())
        writer.writerow([number, score, space.flops(candidate), *stages])
    atomic.write_text(folder / _TRIALS, table.getvalue())
    best = max(results, key=lambda x: (x.score, -space.flops(x.candidate)))
    values = {"task": "classify", **values_of(space.task(best.candidate))}
    atomic.write_text(folder / _BEST, files.render(values))
    return best

"""Turns each command's arguments into a call of the matching Python function."""

import atexit
import itertools
import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import hornwork
from hornwork.cli import usage
from hornwork.cli.options import (
    CheckOptions,
    EnrolOptions,
    EvaluateOptions,
    ExportOptions,
    OnRunOptions,
    PredictOptions,
    SearchOptions,
    ServeOptions,
    TaskOptions,
    TrainOptions,
)
from hornwork.core import console, frameworks
from hornwork.core.errors import UserError
from hornwork.core.run_directory import Run
from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of, pick
from hornwork.searching.options import Search
from hornwork.tasks import outside, registry, stored
from hornwork.tasks.base import Task
from hornwork.training.runtime import Runtime
from hornwork.training.signals import Stopped

_SEARCH_DEFAULTS = ("--backbone=mobilenet", "--width=16", "--epochs=3")
_CHOSEN_NOTE = (
    "This task chooses the flags that you leave out to suit the data, and says what it chose. Its "
    "choices replace the defaults shown here."
)


def check(arguments: Sequence[str]) -> None:
    if parsed := _parse_for_task("check", CheckOptions, arguments):
        options, task, runtime_flags = parsed
        seed = Runtime(**runtime_flags).seed
        print(hornwork.check(task, options.output, overwrite=options.overwrite, seed=seed))


def train(arguments: Sequence[str]) -> None:
    if not (parsed := _parse_for_task("train", TrainOptions, arguments)):
        return None
    (options, task, runtime_flags), explicit_task = parsed, _explicit_task(arguments)
    run_dir = options.run_dir or _default_run_dir(
        options.preset or options.task.rpartition(":")[2], options.resume
    )
    keywords = {"overwrite": options.overwrite, "resume": options.resume, **runtime_flags}
    try:
        with frameworks.output_on_stderr():
            scores = hornwork.train(task, run_dir, **keywords)
    except Stopped as stop:
        task_flag = f" --task={explicit_task}" if ":" in explicit_task else ""
        stop.add_note(
            f"To resume: hornwork train --run_dir={shlex.quote(run_dir)} --resume{task_flag}"
        )
        raise
    except Exception:
        if Runtime(**runtime_flags).has_peers:  # Exit handlers would wait for the other processes.
            atexit.register(os._exit, 1)
        raise
    return _print_scores(scores, options.json) if scores else None


def evaluate(arguments: Sequence[str]) -> None:
    if parsed := _parse_for_run("evaluate", EvaluateOptions, arguments):
        options, flags, _ = parsed
        flags.update(output=options.output, overwrite=options.overwrite)
        _print_scores(hornwork.evaluate(options.run_dir, options.data, **flags), options.json)


def predict(arguments: Sequence[str]) -> None:
    if not (parsed := _parse_for_run("predict", PredictOptions, arguments)):
        return
    from hornwork.commands.on_run import stream_predictions, write_predictions

    options, flags, inputs = parsed
    if stored.task_class(Run(options.run_dir)).writes_files:
        flags.update(output=options.output, overwrite=options.overwrite)
    elif options.output:
        write_predictions(options.run_dir, inputs, options.output, options.overwrite, **flags)
        return
    records = stream_predictions(options.run_dir, inputs, **flags)
    sys.stdout.writelines(json.dumps(record) + "\n" for record in records)


def serve(arguments: Sequence[str]) -> None:
    if parsed := _parse_for_run("serve", ServeOptions, arguments):
        options, flags, inputs = parsed
        parsing.reject_positional(inputs)
        hornwork.serve(options.run_dir, options.host, options.port, options.token, **flags)


def enrol(arguments: Sequence[str]) -> None:
    # The parser would keep only the last --remove.
    if sum(x.lstrip("-").partition("=")[0] == "remove" for x in arguments if x[:1] == "-") > 1:
        raise UserError("Give --remove only once. Run one command for each identity.")
    if parsed := _parse_for_run("enrol", EnrolOptions, arguments):
        options, flags, inputs = parsed
        flags.update(identity=options.identity, remove=[options.remove] if options.remove else [])
        counts = hornwork.enrol(options.run_dir, options.gallery, inputs, **flags)
        _print_scores(counts, options.json)


def verify(arguments: Sequence[str]) -> None:
    if parsed := _parse_for_run("verify", OnRunOptions, arguments):
        options, flags, inputs = parsed
        if len(inputs) != 2:
            raise UserError(f"Give two images after the flags, not {len(inputs)}.")
        print(json.dumps(hornwork.verify(options.run_dir, inputs[0], inputs[1], **flags)))


def export(arguments: Sequence[str]) -> None:
    if parsed := _parse_for_run("export", ExportOptions, arguments):
        options, flags, _ = parsed
        flags.pop("backend", None)  # `_parse_for_run` has started the backend.
        print(hornwork.export(options.run_dir, options.format, **flags))


def search(arguments: Sequence[str]) -> None:
    arguments = files.expand(arguments, _read_flagfile)
    if "--resume" in arguments:
        raise UserError("A search takes no --resume. To continue a search, run its command again.")
    arguments = [*_SEARCH_DEFAULTS, *_with_stored_flags(arguments)]
    early, _ = parsing.parse(arguments, fields_of(SearchOptions, Runtime), known_only=True)
    options = SearchOptions(**pick(SearchOptions, early))
    frameworks.start(Runtime(**pick(Runtime, early)).backend)
    task_class = registry.find(options.task)
    fields = fields_of(SearchOptions, Search, Runtime, task_class)
    if usage.wants_help(arguments):
        return usage.show_flags("search", fields, f"Search defaults: {' '.join(_SEARCH_DEFAULTS)}")
    values, positional = parsing.parse(arguments, fields)
    parsing.reject_positional(positional)
    if not options.run_dir:
        raise UserError("--run_dir is required.")
    task, flags = task_class(**pick(task_class, values)), pick(Search, values)
    with frameworks.output_on_stderr():
        scores = hornwork.search(task, options.run_dir, **flags, **pick(Runtime, values))
    return _print_scores(scores, options.json)


def _read_flagfile(path: Path) -> list[str]:
    run = Run(path.parent)
    return run.read_flags() if path == run.flags and run.record.is_file() else files.read(path)


def _explicit_task(arguments: Sequence[str]) -> str:
    """Return --task as given on the command line, ignoring flagfiles, which may be untrusted."""
    direct = [x for x in arguments if not x.lstrip("-").startswith("flagfile")]
    return parsing.parse(direct, fields_of(OnRunOptions), known_only=True)[0].get("task", "")


def _with_stored_flags(arguments: list[str]) -> list[str]:
    """Prepend the preset's flags, or the run's stored flags when resuming without --task."""
    options = TrainOptions(**parsing.parse(arguments, fields_of(TrainOptions), known_only=True)[0])
    if not (name := options.preset):
        if options.resume and options.run_dir and (not options.task or _is_custom_run(options)):
            return [*Run(options.run_dir).read_flags(), *arguments]
        return arguments
    if name not in files.PRESETS:
        raise UserError(f"Unknown preset {name!r}. The presets are {', '.join(files.PRESETS)}.")
    # A preset may have a variant for the task.
    path = files.PRESETS.get(f"{name}_{options.task}", files.PRESETS[name])
    return [*files.read(path), *arguments]


def _is_custom_run(options: TrainOptions) -> bool:
    """Return whether --task only permits importing a custom task, so stored flags still apply."""
    return ":" in options.task and Run(options.run_dir).flags.exists()


def _parse_for_task(
    command: str, cls: type[TaskOptions], arguments: Sequence[str]
) -> tuple[Any, Task, dict[str, Any]] | None:
    """Return (options, task, runtime flags), or show the help and return None."""
    explicit_task = _explicit_task(arguments)
    arguments = _with_stored_flags(files.expand(arguments, _read_flagfile))
    early, _ = parsing.parse(arguments, fields_of(cls, Runtime), known_only=True)
    options, runtime = cls(**pick(cls, early)), Runtime(**pick(Runtime, early))
    if not options.task:
        if usage.wants_help(arguments):
            fields = fields_of(cls, Runtime, Task)
            usage.show_flags(command, fields, "Add --task=TASK to see its own flags.")
            return None
        parsing.parse(arguments, fields_of(cls, Runtime, Task))
        raise UserError("Give --task or --preset. `hornwork tasks` lists them.")

    registry.check_name(options.task)
    if not usage.wants_help(arguments):
        from hornwork.cli import early_checks  # Imports NumPy, which --help does not need.

        early_checks.check_data(options.task, arguments)
    frameworks.start(runtime.backend)
    if ":" in explicit_task:
        outside.admit(explicit_task)
    task_class = registry.find(options.task)
    fields = fields_of(cls, Runtime, task_class)
    if usage.wants_help(arguments):
        is_chosen = command == "train" and task_class.defaults is not Task.defaults
        usage.show_flags(command, fields, _CHOSEN_NOTE if is_chosen else "")
        return None
    values, positional = parsing.parse(arguments, fields)
    parsing.reject_positional(positional)
    return options, task_class(**pick(task_class, values)), pick(Runtime, values)


def _parse_for_run(
    command: str, cls: type[OnRunOptions], arguments: Sequence[str]
) -> tuple[Any, dict[str, Any], list[str]] | None:
    """Return (options, flag overrides, inputs), or show the help and return None."""
    task_name, arguments = _explicit_task(arguments), files.expand(arguments, _read_flagfile)
    kind = "predict" if command in ("serve", "enrol", "verify") else command
    fields = fields_of(cls) + fields_of(Runtime, command=kind)
    early, _ = parsing.parse(arguments, fields, known_only=True)
    if "run_dir" not in early:
        if usage.wants_help(arguments):
            usage.show_flags(command, fields, "Add --run_dir=RUN to see its task's flags.")
            return None
        raise UserError("--run_dir is required.")

    run = Run(early["run_dir"])
    run.read_record()
    frameworks.start(Runtime(**pick(Runtime, early)).backend)
    names = {x.name for x in fields}
    fields += [
        x for x in fields_of(stored.task_class(run, task_name), command=kind) if x.name not in names
    ]
    if usage.wants_help(arguments):
        usage.show_flags(command, fields)
        return None
    values, inputs = parsing.parse(arguments, fields)
    if kind != "predict":
        parsing.reject_positional(inputs)
    options = pick(cls, values)
    return (cls(**options), {name: x for name, x in values.items() if name not in options}, inputs)


def _default_run_dir(name: str, resume: bool) -> str:
    """Return the first unused of runs/NAME, runs/NAME-2, …, or the one before it to resume."""

    def path(number: int) -> Path:
        return Path("runs", name if number <= 1 else f"{name}-{number}")

    free = next(number for number in itertools.count(1) if not path(number).exists())
    return str(path(free - 1 if resume else free))


def _print_scores(scores: Mapping[str, float], as_json: bool) -> None:
    print(json.dumps(scores) if as_json else console.table(scores))

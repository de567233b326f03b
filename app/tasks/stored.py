"""Writing a task to a run's run.json and run.flags, and reading it back."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any, NamedTuple

from hornwork import __version__
from hornwork.core import atomic
from hornwork.core.errors import UserError
from hornwork.core.run_directory import FORMAT_VERSION, Header, Run, write_json
from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of, pick, values_of
from hornwork.tasks import outside, registry
from hornwork.tasks.base import Task
from hornwork.training.runtime import CLUSTER_FLAGS, Runtime


class StoredTask(NamedTuple):
    task: Task
    runtime: Runtime
    metadata: Any  # The task's metadata, merged with the `Header`.


def write(run: Run, task: Task, runtime: Runtime, metadata: Mapping[str, Any]) -> None:
    versions = {x: importlib.metadata.version(x) for x in ("keras", "numpy", runtime.backend)}
    name, packages = registry.name_of(task), {"hornwork": __version__, **versions}
    header = Header(format_version=FORMAT_VERSION, task=name, packages=packages)
    write_json(run.record, {**header, **metadata, **header})
    write_flags(run, task, runtime)


def write_flags(run: Run, task: Task, runtime: Runtime) -> None:
    values = {"task": registry.name_of(task), **values_of(task), **values_of(runtime)}
    stored = {name: x for name, x in values.items() if name not in CLUSTER_FLAGS}
    atomic.write_text(run.flags, files.render(stored))


def task_class(run: Run, named: str | type[Task] = "") -> type[Task]:
    """Return the run's task class. A custom task is imported only if the user has `named` it."""
    stored = run.read_record().get("task", "")
    is_outside = not isinstance(named, str) or ":" in named
    name = outside.admit(named) if is_outside else named
    if name not in ("", stored):
        raise UserError(f"{run.path} is a run of {stored}, not of {name}.")
    return registry.find(stored)


def read(run: Run, named: str | type[Task] = "") -> StoredTask:
    cls = task_class(run, named)
    arguments = [x for x in run.read_flags() if not x.startswith("--task=")]
    values, _ = parsing.parse(arguments, fields_of(cls, Runtime))
    return StoredTask(cls(**pick(cls, values)), Runtime(**pick(Runtime, values)), run.read_record())

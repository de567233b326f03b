"""Custom tasks, named as package.module:Class.

Importing runs code, so a name in a run or a flagfile is imported only if the user gives it too.
"""

import dataclasses
import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion
from hornwork.tasks.base import Task

# Hooks that Hornwork does not call. A task that defines one would silently train without it.
_MOVED_HOOKS = {
    **dict.fromkeys(
        ("fill", "order", "rate_scales", "samples", "set_starting_weights", "trainer"),
        "`training_setup`",
    ),
    **dict.fromkeys(("illustrate", "kept_scores"), "an `Evaluation` from `score`"),
    "derived_facts": "the argument `stored` of `read_training`",
    "head_facts": "`head_metadata`",
    "portable": "`export_spec`",
}

_admitted: dict[str, type[Task]] = {}


def admit(task: str | type[Task]) -> str:
    """Validate and trust a class or name given by the user. Return the name that runs store."""
    cls = _import(task) if isinstance(task, str) else task
    name = task if isinstance(task, str) else f"{task.__module__}:{task.__name__}"
    if not (isinstance(cls, type) and issubclass(cls, Task)):
        raise UserError(f"{name} is not a subclass of hornwork.tasks.Task.")
    if inspect.isabstract(cls):
        raise UserError(f"{name} does not implement {', '.join(sorted(cls.__abstractmethods__))}.")
    fields = dataclasses.fields(cls)
    if ignored := sorted(_MOVED_HOOKS.keys() & set(dir(cls)) - {x.name for x in fields}):
        raise UserError(
            f"{name} has `{ignored[0]}`, which Hornwork does not call. Use "
            f"{_MOVED_HOOKS[ignored[0]]} in its place."
        )
    if "__dataclass_fields__" not in vars(cls) or not all("help" in x.metadata for x in fields):
        raise UserError(
            f"{name} needs @dataclasses.dataclass(frozen=True, kw_only=True), and each of its "
            "fields must be declared with hornwork.tasks.flag."
        )
    _admitted[name] = _admitted[f"{cls.__module__}:{cls.__name__}"] = cls
    return f"{cls.__module__}:{cls.__name__}"


def find(name: str) -> type[Task]:
    if name not in _admitted:
        raise UserError(
            f"The task {name} is code from outside Hornwork. If you trust it, name it on the "
            f"command line with --task={name}, or in Python with task={name!r}."
        )
    return _admitted[name]


def _import(name: str) -> Any:
    module_name, _, attribute = name.partition(":")
    if not (attribute.isidentifier() and all(x.isidentifier() for x in module_name.split("."))):
        raise UserError(f"Name a custom task as package.module:Class, not {name!r}.")
    if (cwd := str(Path.cwd())) not in sys.path:  # A console script does not look here.
        sys.path.append(cwd)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise UserError(f"Cannot import {module_name} for the task {name}: {error}.") from None
    if not hasattr(module, attribute):
        raise UserError(f"{module_name} has no {attribute}.{suggestion(attribute, vars(module))}")
    return getattr(module, attribute)

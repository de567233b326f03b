"""The tasks by name. Each is imported only when it is used."""

import ast
import importlib
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion
from hornwork.tasks import outside
from hornwork.tasks.base import Task


def _parse(*path: str) -> ast.Module:
    return ast.parse(Path(__file__).parent.joinpath(*path).read_text(encoding="utf-8"))


# The name of each task's class, by the name of its folder.
TASKS = {
    line.module.rpartition(".")[2]: line.names[0].name
    for line in _parse("built_in.py").body
    if isinstance(line, ast.ImportFrom) and line.module
}


def check_name(name: str) -> None:
    if name not in TASKS and ":" not in name:
        known = f"The tasks are {', '.join(TASKS)}; or name your own as package.module:Class."
        raise UserError(f"Unknown task {name!r}.{suggestion(name, TASKS)} {known}")


def find(name: str) -> type[Task]:
    check_name(name)
    if name not in TASKS:
        return outside.find(name)
    return getattr(importlib.import_module(f"hornwork.tasks.{name}"), TASKS[name])


def name_of(task: Task) -> str:
    for name, class_name in TASKS.items():
        if type(task).__name__ == class_name and type(task) is find(name):
            return name
    return outside.admit(type(task))


def summary(name: str) -> str:
    """The docstring of a task's package."""
    return ast.get_docstring(_parse(name, "__init__.py")) or ""

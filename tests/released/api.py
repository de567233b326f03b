"""What a release promises: its names, their arguments, its flags and its presets.

At a release, `python -m tests.released.api > tests/released/VERSION.json` records them.
"""

import dataclasses
import importlib
import inspect
import json

from hornwork import tasks, training
from hornwork.cli import options
from hornwork.flags import files
from hornwork.searching.options import Search

PACKAGES = [
    "",
    ".commands",
    ".layers",
    ".losses",
    ".metrics",
    ".models",
    ".ops",
    ".tasks",
    ".training",
]


def arguments(function):
    """Such as ["x", "axis=-1", "*", "name=None", "**kwargs"]."""
    signature = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
    listed = list(map(str, bare))
    if keywords := [n for n, x in enumerate(bare) if x.kind is x.KEYWORD_ONLY]:
        listed.insert(keywords[0], "*")
    return listed


def own_members(cls):
    """The public ones that Hornwork defines. A built-in task promises those of `Task`."""
    if issubclass(cls, tasks.Task) and cls is not tasks.Task:
        return [name for name, x in vars(cls).items() if isinstance(x, staticmethod)]
    bases = [x for x in cls.__mro__ if x.__module__.startswith("hornwork")]
    flags = {x.name for x in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else ()
    return sorted({x for base in bases for x in vars(base) if x[0] != "_" and x not in flags})


def names():
    found = {}
    for package in (importlib.import_module(f"hornwork{x}") for x in PACKAGES):
        for name in getattr(package, "__all__", ()):
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            members = own_members(value) if inspect.isclass(value) else []
            is_flags = dataclasses.is_dataclass(value)
            has_arguments = callable(value) and not is_flags and name != "UserError"
            found[path] = arguments(value) if has_arguments else None
            for member in members:
                held = getattr(value, member)
                found[f"{path}.{member}"] = arguments(held) if inspect.isfunction(held) else None
    return found


def flags():
    """Each one's default, its choices, its limits, and the commands that may change it."""
    classes = [getattr(tasks, name) for name in tasks.__all__] + list(vars(options).values())
    classes += [Search, training.Recipe, training.Runtime]
    return {
        f"{cls.__name__} --{x.name}": [
            repr(x.default),
            *(f"{name}={limit:g}" for name, limit in x.metadata["bounds"].items()),
            *(f"may be {choice!r}" for choice in x.metadata["choices"]),
            *(f"for {command}" for command in x.metadata["also_for"]),
        ]
        for cls in filter(dataclasses.is_dataclass, classes)
        for x in dataclasses.fields(cls)
    }


def describe():
    presets = {f"--preset={name}": files.read(path) for name, path in files.PRESETS.items()}
    return {**names(), **flags(), **presets}


if __name__ == "__main__":
    lines = (f"{json.dumps(key)}: {json.dumps(x)}" for key, x in sorted(describe().items()))
    print("{\n" + ",\n".join(lines) + "\n}")

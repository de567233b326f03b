"""Hornwork: the layers and losses that Keras 3 lacks, and one command that trains with them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hornwork import layers, losses, metrics, models, ops, tasks, training
    from hornwork.commands import enrol, evaluate, export, load, predict, search, train, verify
    from hornwork.core.errors import UserError

__version__ = "0.1.0"
__all__ = [
    "UserError",
    "enrol",
    "evaluate",
    "export",
    "layers",
    "load",
    "losses",
    "metrics",
    "models",
    "ops",
    "predict",
    "search",
    "tasks",
    "train",
    "training",
    "verify",
]


def __getattr__(name: str) -> Any:
    # Importing Keras fixes the backend, so it must wait until --backend has been read.
    if name in ("layers", "losses", "metrics", "models", "ops", "tasks", "training"):
        return importlib.import_module(f"hornwork.{name}")
    if name in __all__:
        module = "core.errors" if name == "UserError" else "commands"
        return getattr(importlib.import_module(f"hornwork.{module}"), name)
    raise AttributeError(f"module 'hornwork' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

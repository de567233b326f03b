"""The built-in tasks, and what a task of your own is made of."""

import importlib
from typing import TYPE_CHECKING, Any

from hornwork.flags.fields import flag
from hornwork.tasks.base import Endpoint, Portable, Task
from hornwork.tasks.registry import TASKS

if TYPE_CHECKING:
    from hornwork.core.outputs import Outputs
    from hornwork.report.sections import Section
    from hornwork.tasks.built_in import *  # noqa: F403
    from hornwork.training.batching.orders import Order

# These import NumPy or Keras, which `hornwork --help` and `--backend` must come before.
_MODULES = {
    "Order": "hornwork.training.batching.orders",
    "Outputs": "hornwork.core.outputs",
    "Section": "hornwork.report.sections",
    **{class_name: f"hornwork.tasks.{name}" for name, class_name in TASKS.items()},
}

__all__ = ["Endpoint", "Order", "Outputs", "Portable", "Section", "Task", "flag"]
__all__ += TASKS.values()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)

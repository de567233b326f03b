from . import layers, losses, metrics, models, ops, tasks, training
from .commands import check, enrol, evaluate, export, load, predict, search, train, verify
from .core.errors import UserError
from .serving import serve

__version__: str
__all__ = [
    "UserError",
    "check",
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
    "serve",
    "tasks",
    "train",
    "training",
    "verify",
]

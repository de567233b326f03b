"""The runner's parts, for training a model of your own. docs/training.md shows them at work."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hornwork.training.batching.orders import identity_batches
    from hornwork.training.evaluation import evaluate, predict
    from hornwork.training.gradient_norms import GradientNorms
    from hornwork.training.muon import ConvMuon
    from hornwork.training.optimizer import ExactOptimizer
    from hornwork.training.own_model import fit
    from hornwork.training.recipe import Recipe
    from hornwork.training.runtime import Runtime
    from hornwork.training.schedules import Linear, Noam, OneCycle
    from hornwork.training.signals import Stopped

# The command reads Recipe and Runtime before it may import Keras, which the others do.
_MODULES = {
    "ConvMuon": "muon",
    "ExactOptimizer": "optimizer",
    "GradientNorms": "gradient_norms",
    "Linear": "schedules",
    "Noam": "schedules",
    "OneCycle": "schedules",
    "Recipe": "recipe",
    "Runtime": "runtime",
    "Stopped": "signals",
    "evaluate": "evaluation",
    "fit": "own_model",
    "identity_batches": "batching.orders",
    "predict": "evaluation",
}

__all__ = [
    "ConvMuon",
    "ExactOptimizer",
    "GradientNorms",
    "Linear",
    "Noam",
    "OneCycle",
    "Recipe",
    "Runtime",
    "Stopped",
    "evaluate",
    "fit",
    "identity_batches",
    "predict",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

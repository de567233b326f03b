from .batching.samplers import identity_batches
from .evaluation import evaluate, predict
from .gradient_norms import GradientNorms
from .muon import ConvMuon
from .optimizer import ExactOptimizer
from .own_model import fit
from .recipe import Recipe
from .runtime import Runtime
from .schedules import Linear, Noam, OneCycle
from .signals import Stopped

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

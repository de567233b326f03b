"""A process has one Keras backend, so each compilation gets a process of its own."""

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_BACKENDS = {"xla": "jax", "inductor": "torch", "triton_kernels": "torch"}


def in_new_process(module: str, function: str, *arguments: Any, **options: Any) -> Any:
    """Return the result of a function of one of this package's modules."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, module, function, *arguments, **options).result()


def _call(module: str, function: str, *arguments: Any, **options: Any) -> Any:
    os.environ.update(KERAS_BACKEND=_BACKENDS[module], JAX_PLATFORMS="cpu")
    compiler = importlib.import_module(f"{__package__}.{module}")
    return getattr(compiler, function)(*arguments, **options)

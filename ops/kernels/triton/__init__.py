"""Hornwork's own GPU kernels, written once in Triton for torch and JAX.

`cross_entropy.py` and `attention.py` hold a kernel each, and import Triton. `trial.py` decides
whether a kernel serves. Each backend's module has these functions:

- `is_ready()` is whether Triton can run on this GPU, and whether timings may choose the path.
- `capability()` is the card's compute capability, such as 90 for an H100.
- `launch(kernel, grid, inputs, outputs, **scalars)` runs a kernel, and returns its outputs. An
  output is a `New` array, or a tensor that is updated in place. The kernel's pointers are the
  inputs, then the updated tensors (named `before`, and unused), and then the outputs.
- `empty(shape, dtype)` is an array whose values are undefined.
- `differentiated(function, floats, others)` returns `run(*numbers)`. `function(floats, others,
  *numbers)` gives a total and outputs, and `run` waits for the outputs and the total's gradients.
- `apart(function)` calls `function` with concrete values, even while a step is being traced.
"""

import importlib
from typing import Any, NamedTuple

import keras


class New(NamedTuple):
    shape: tuple[int, ...]
    dtype: str = "float32"


def blocks(length: int, size: int) -> int:
    return -(-length // size)


def kernel(name: str) -> Any:
    """Import a kernel's module, and with it Triton, which only a GPU needs."""
    return importlib.import_module(f"{__name__}.{name}")


backend = importlib.import_module(f"{__name__}.on_{keras.backend.backend()}")

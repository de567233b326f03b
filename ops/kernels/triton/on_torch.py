"""Triton kernels on torch, whose CUDA builds include Triton."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import keras
import torch

from hornwork.ops.backends import native
from hornwork.ops.kernels.triton import New
from hornwork.ops.types import Tensor


def is_ready() -> bool:
    if not torch.cuda.is_available() or torch.are_deterministic_algorithms_enabled():
        return False
    return native.on_gpu() and find_spec("triton") is not None


def capability() -> int:
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor


def empty(shape: Sequence[int], dtype: str) -> Tensor:
    return keras.ops.empty(shape, dtype)


def launch(
    kernel: Any, grid: Sequence[int], inputs: Sequence[Tensor], outputs: Sequence, **scalars: Any
) -> list[Tensor]:
    updated = [x for x in outputs if not isinstance(x, New)]
    results = [empty(*x) if isinstance(x, New) else x for x in outputs]
    with torch.cuda.device_of(inputs[0]):
        kernel[tuple(grid)](*(x.contiguous() for x in inputs), *updated, *results, **scalars)
    return results


def differentiated(function: Callable, floats: Sequence[Tensor], others: Sequence) -> Callable:
    def run(*numbers: float) -> list[Tensor]:
        leaves = [x.detach().requires_grad_() for x in floats]
        with torch.enable_grad():
            total, outputs = function(leaves, others, *numbers)
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
        if total.is_cuda:
            torch.cuda.synchronize(total.device)
        return [x.detach() for x in (*outputs, *gradients)]

    return run


def apart(function: Callable) -> Any:
    with native.eager_scope():
        return function()

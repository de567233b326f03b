"""Triton kernels on JAX, through jax-triton."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import jax

from hornwork.ops.kernels.triton import New
from hornwork.ops.types import Tensor

empty = jax.lax.empty


def is_ready() -> bool:
    # Hosts must compile one program, and their timings could choose different ones.
    must_agree = jax.process_count() > 1 or "deterministic_ops" in os.environ.get("XLA_FLAGS", "")
    return jax.default_backend() == "gpu" and not must_agree and bool(find_spec("jax_triton"))


def capability() -> int:
    return int(jax.local_devices()[0].compute_capability.replace(".", ""))


def launch(
    kernel: Any, grid: Sequence[int], inputs: Sequence[Tensor], outputs: Sequence, **scalars: Any
) -> list[Tensor]:
    import jax_triton

    updated = [n for n, x in enumerate(outputs) if not isinstance(x, New)]
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs]

    # As keywords, the scalars become constants. Triton would otherwise not know which are
    # multiples of 16, and would load one number at a time.
    @jax.custom_batching.sequential_vmap
    def call(*arrays: Tensor) -> list[Tensor]:
        aliases = dict(enumerate(updated, len(inputs)))
        options = {"grid": tuple(grid), "input_output_aliases": aliases, **scalars}
        options["compute_capability"] = capability()
        return jax_triton.triton_call(*arrays, kernel=kernel, out_shape=shapes, **options)

    return call(*inputs, *(outputs[n] for n in updated))


def differentiated(function: Callable, floats: Sequence[Tensor], others: Sequence) -> Callable:
    compiled = jax.jit(jax.grad(function, has_aux=True))

    def run(*numbers: float) -> list[Tensor]:
        gradients, outputs = jax.block_until_ready(compiled(floats, others, *numbers))
        return [*outputs, *gradients]

    return run


def apart(function: Callable) -> Any:
    with ThreadPoolExecutor(1) as pool:  # A trace, and a shard_map's mesh, belong to one thread.
        return pool.submit(function).result()

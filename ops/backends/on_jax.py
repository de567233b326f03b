"""Backend operations on JAX. The package's docstring says what each does."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from hornwork.ops.types import Index, Tensor


def custom_vjp(forward: Callable, backward: Callable, tensors: Sequence[Tensor]) -> tuple:
    def forward_and_save(*tensors: Tensor) -> tuple:
        outputs = forward(tensors)
        return outputs, (tensors, outputs)

    function = jax.custom_vjp(lambda *tensors: forward(tensors))
    function.defvjp(forward_and_save, lambda saved, cotangents: backward(*saved, cotangents))
    return function(*tensors)


def loop(count: Index, body: Callable, state: Any) -> Any:
    return jax.lax.fori_loop(0, count, body, state)


def read(x: Tensor, start: Sequence[Index], shape: Sequence[Index]) -> Tensor:
    return jax.lax.dynamic_slice(x, start, shape, allow_negative_indices=False)


def add_at(total: Tensor, start: Sequence[Index], update: Tensor) -> Tensor:
    update = read(total, start, update.shape) + update
    return jax.lax.dynamic_update_slice(total, update, start, allow_negative_indices=False)


def product(subscripts: str, a: Tensor, b: Tensor) -> Tensor:
    return jnp.einsum(subscripts, a.astype(b.dtype), b, preferred_element_type=jnp.float32)

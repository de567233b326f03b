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


def barrier(x: Tensor) -> Tensor:
    return jax.lax.optimization_barrier(x)


def cross_entropy(logits: Tensor, ids: Tensor) -> Tensor:
    shifted = logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    own = jnp.where(ids[..., None] == jnp.arange(logits.shape[-1]), shifted, 0).sum(axis=-1)
    return jnp.log(jnp.exp(shifted).sum(axis=-1)) - own


def float_bits(x: Tensor) -> Tensor:
    return jax.lax.bitcast_convert_type(x, jnp.int32)


def histogram(ids: Tensor, bins: int) -> Tensor:
    return jnp.zeros(bins, jnp.int32).at[ids].add(1, mode="promise_in_bounds")


def input_gradient(function: Callable, x: Tensor) -> Tensor:
    return jax.grad(lambda x: function(x).sum())(x)


def replica() -> tuple[Index, int]:
    return 0, 1


def replica_sum(x: Tensor) -> Tensor:
    return x

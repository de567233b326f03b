"""Backend operations on JAX. The package's docstring says what each does."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from hornwork.ops import exponentials
from hornwork.ops.contractions import by_matmul
from hornwork.ops.types import Index, Tensor

exp = jnp.exp
segment_sum = keras.ops.segment_sum
eager_scope = jax.core.eval_context
REPLICAS_SPLIT_EVENLY = True


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def gpu_name() -> str:
    return jax.local_devices()[0].device_kind


def in_xla() -> bool:
    return True


def untraced(function: Callable) -> Callable:
    return function


in_policy_precision = untraced


def is_differentiating_backward() -> bool:
    return False


def may_differentiate(*tensors: Tensor) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in tensors)


def host_values(x: Tensor) -> np.ndarray | None:
    is_at_hand = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer) and not on_gpu()
    return np.asarray(x) if is_at_hand and x.is_fully_addressable else None


def is_probability(x: Tensor) -> bool:
    """Inspect the calls that JAX recorded as making `x`, since Keras cannot mark a tracer."""
    origin = getattr(getattr(getattr(x, "primal", x), "_line_info", None), "traceback", None)
    return any(f.function_name in ("softmax", "sigmoid") for f in getattr(origin, "frames", ()))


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
    return write_at(total, start, read(total, start, update.shape) + update)


def write_at(total: Tensor, start: Sequence[Index], update: Tensor) -> Tensor:
    return jax.lax.dynamic_update_slice(total, update, start, allow_negative_indices=False)


def add_rows(total: Tensor, rows: Tensor, update: Tensor) -> Tensor:
    return total.at[rows].add(update)


def masked(x: Tensor, mask: Tensor, fill: float) -> Tensor:
    return jnp.where(mask, x, fill)


def hide(x: Tensor, rows: Tensor) -> Tensor:
    return masked(x, jnp.arange(len(x))[:, None] != rows, -jnp.inf)


def add_exponentials(peak: Tensor, total: Tensor, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    if not on_gpu():
        return exponentials.add_in_two_passes(peak, total, x, axis, exp)

    def merge(a: tuple, b: tuple) -> tuple:
        ratio = jnp.exp(-jnp.abs(a[0] - b[0]))
        total = jnp.where(a[0] > b[0], a[1] + b[1] * ratio, a[1] * ratio + b[1])
        return jnp.maximum(a[0], b[0]), total

    # A GPU is limited by memory bandwidth, so find the maximum and the sum in one pass.
    lowest = jnp.finfo(jnp.float32).min
    terms = jnp.maximum(x, lowest), (x > lowest).astype(jnp.float32)
    return merge((peak, total), jax.lax.reduce(terms, (lowest, jnp.float32(0)), merge, (axis,)))


def product(subscripts: str, a: Tensor, b: Tensor) -> Tensor:
    # jnp.einsum may swap the operands, and the transposed result is slow to read.
    matmul = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)
    return by_matmul(subscripts, a.astype(b.dtype), b, matmul)


def barrier(x: Tensor) -> Tensor:
    return jax.lax.optimization_barrier(x)


def _is_label(logits: Tensor, ids: Tensor) -> Tensor:
    return ids[..., None] == jnp.arange(logits.shape[-1])


def _cross_entropy_forward(logits: Tensor, ids: Tensor) -> tuple:
    peak = logits.max(axis=-1, keepdims=True)
    terms = jnp.exp(logits - peak), jnp.where(_is_label(logits, ids), logits - peak, 0)
    total, of_label = jax.lax.reduce(
        terms, (jnp.float32(0),) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), (logits.ndim - 1,)
    )
    return jnp.log(total) - of_label, (logits, ids, jnp.log(total)[..., None] + peak)


def _cross_entropy_backward(saved: tuple, d_losses: Tensor) -> tuple:
    logits, ids, log_total = saved
    return (jnp.exp(logits - log_total) - _is_label(logits, ids)) * d_losses[..., None], None


# Autodiff would store the exponentials, which takes longer than recomputing them.
cross_entropy = jax.custom_vjp(lambda logits, ids: _cross_entropy_forward(logits, ids)[0])
cross_entropy.defvjp(_cross_entropy_forward, _cross_entropy_backward)


def float_bits(x: Tensor) -> Tensor:
    return jax.lax.bitcast_convert_type(x, jnp.int32)


def histogram(ids: Tensor, bins: int) -> Tensor:
    return jnp.zeros(bins, jnp.int32).at[ids].add(1, mode="promise_in_bounds")


def input_gradient(function: Callable, x: Tensor) -> Tensor:
    return jax.grad(lambda x: function(x).sum())(x)


def replica() -> tuple[Index, int]:
    return 0, 1


def replica_count(model: keras.Model) -> int:
    return 1


def replica_sum(x: Tensor) -> Tensor:
    return x


def replica_concatenate(x: Tensor) -> Tensor:
    return x


def read_rows(variable: keras.Variable, rows: Tensor) -> Tensor:
    return variable.value[rows]


def write_rows(variable: keras.Variable, rows: Tensor, values: Tensor) -> None:
    variable.assign(variable.value.at[rows].set(values))


def run_step(
    model: keras.Model, before: Callable, step: Callable, after: Callable, arguments: tuple
) -> Any:
    def statelessly(function: Callable, state: tuple, data: Any) -> tuple:
        groups = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )
        mapping = zip(itertools.chain(*groups), itertools.chain(*state), strict=True)
        with keras.StatelessScope(list(mapping)) as scope:
            result = function(data)
        return tuple([scope.get_current_value(x) for x in group] for group in groups), result

    state, data = statelessly(before, *arguments)
    logs, state = step(state, data)
    return logs, statelessly(after, state, data)[0]


def add_loss(layer: Any, loss: Tensor) -> None:
    layer.add_loss(loss)


def whole_gradients(grads: Sequence[Tensor]) -> tuple[list[Tensor], int]:
    return list(grads), 1


def normal_rows(seed: int, rows: Tensor, width: int, deviation: float) -> Tensor:
    def draw(row: Tensor) -> Tensor:
        key = jax.random.fold_in(jax.random.key(seed), row)
        return jax.random.normal(key, (width,), jnp.float32) * deviation

    return jax.lax.map(draw, rows, batch_size=4096)

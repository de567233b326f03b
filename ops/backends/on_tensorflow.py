"""Backend operations on TensorFlow. The package's docstring says what each does."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.ops import exponentials, settings
from hornwork.ops.backends import stateful
from hornwork.ops.contractions import by_matmul
from hornwork.ops.types import Index, Tensor

exp = tf.exp
add_exponentials = functools.partial(exponentials.add_in_two_passes, exp=exp)
run_step = stateful.run_step
normal_rows = stateful.normal_rows
segment_sum = keras.ops.segment_sum
eager_scope = tf.init_scope
REPLICAS_SPLIT_EVENLY = False


def on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def gpu_name() -> str:
    details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
    return details.get("device_name", "GPU")


def untraced(function: Callable) -> Callable:
    return function


in_policy_precision = untraced


def is_differentiating_backward() -> bool:
    return False


def in_xla() -> bool:
    """Return whether XLA is compiling. TensorFlow has no public API for this."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def _compiles_kernels() -> bool:
    """Return whether each kernel compiles itself, as Keras cannot compile a multi-GPU step."""
    is_plain_graph = not (in_xla() or tf.executing_eagerly())
    return settings.kernels_may_compile and is_plain_graph and replica()[1] > 1 and on_gpu()


def _kernel(function: Callable) -> Callable:
    if not _compiles_kernels():
        return function
    return tf.function(function, jit_compile=True, autograph=False)


def may_differentiate(*tensors: Tensor) -> bool:
    return not tf.executing_eagerly()


def host_values(x: Tensor) -> np.ndarray | None:
    is_at_hand = tf.is_tensor(x) and not tf.is_symbolic_tensor(x) and not on_gpu()
    return np.asarray(x) if is_at_hand and tf.executing_eagerly() else None


def is_probability(x: Tensor) -> bool:
    return tf.is_symbolic_tensor(x) and x.op.type in ("Softmax", "Sigmoid")


def custom_vjp(forward: Callable, backward: Callable, tensors: Sequence[Tensor]) -> tuple:
    @tf.custom_gradient
    def function(*tensors: Tensor) -> tuple:
        outputs = _kernel(forward)(tensors)

        def gradient(*cotangents: Tensor) -> tuple:
            dense = [
                tf.zeros_like(output) if cotangent is None else tf.convert_to_tensor(cotangent)
                for output, cotangent in zip(outputs, cotangents, strict=True)
            ]
            return _kernel(backward)(tensors, outputs, dense)

        return outputs, gradient

    return function(*map(tf.convert_to_tensor, tensors))  # It would refuse a variable.


def loop(count: Index, body: Callable, state: Any) -> Any:
    def step(index: Tensor, state: Any) -> tuple:
        updated = body(index, state)
        return index + 1, tf.nest.map_structure(
            lambda new, old: tf.ensure_shape(new, old.shape), updated, state
        )

    # Parallel iterations would hold several tiles at once.
    return tf.while_loop(
        lambda index, _: index < count, step, (tf.constant(0), state), parallel_iterations=1
    )[1]


def read(x: Tensor, start: Sequence[Index], shape: Sequence[Index]) -> Tensor:
    static_shape = [size if isinstance(size, int) else None for size in shape]
    first, size = tf.stack(start), tf.stack(shape)
    # Under XLA only tf.slice takes a loop's index, and only the other has a second derivative.
    is_dense = settings.is_always_dense()
    part = tf.strided_slice(x, first, first + size) if is_dense else tf.slice(x, first, size)
    return tf.ensure_shape(part, static_shape)


def add_at(total: Tensor, start: Sequence[Index], update: Tensor) -> Tensor:
    shape = keras.ops.shape(update)
    if in_xla():
        return keras.ops.slice_update(total, tf.stack(start), read(total, start, shape) + update)
    # Outside XLA a slice update copies all of `total`; a scatter of rows works in place.
    axes = [first + tf.range(size) for first, size in zip(start[:-1], shape[:-1], strict=True)]
    rows = tf.stack(tf.meshgrid(*axes, indexing="ij"), axis=-1)
    return tf.tensor_scatter_nd_add(total, rows, update)


def write_at(total: Tensor, start: Sequence[Index], update: Tensor) -> Tensor:
    first = tf.stack(start)
    if in_xla():
        return keras.ops.slice_update(total, first, update)
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=total,
        begin=first,
        end=first + tf.shape(update),
        strides=tf.ones_like(first),
        value=update,
    )


def add_rows(total: Tensor, rows: Tensor, update: Tensor) -> Tensor:
    return tf.tensor_scatter_nd_add(total, rows[..., None], update)


def masked(x: Tensor, mask: Tensor, fill: float) -> Tensor:
    return tf.where(mask, x, fill)


def hide(x: Tensor, rows: Tensor) -> Tensor:
    return masked(x, tf.range(keras.ops.shape(x)[0])[:, None] != rows, -math.inf)


def _widening_matmul(a: Tensor, b: Tensor, half: tf.DType) -> Tensor:
    """Multiply in `half` and accumulate in float32, with the gradient that TensorFlow lacks."""

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        return tf.matmul(tf.cast(a, half), tf.cast(b, half), output_type=tf.float32)

    @tf.custom_gradient
    def function(a: Tensor, b: Tensor) -> tuple:
        def gradient(cotangent: Tensor) -> tuple:
            cotangent = tf.convert_to_tensor(cotangent)
            d_a = _widening_matmul(cotangent, tf.linalg.matrix_transpose(b), half)
            d_b = _widening_matmul(tf.linalg.matrix_transpose(a), cotangent, half)
            return tf.cast(d_a, a.dtype), tf.cast(d_b, b.dtype)

        return _kernel(multiply)(a, b), gradient

    return function(a, b)


def product(subscripts: str, a: Tensor, b: Tensor) -> Tensor:
    if b.dtype in (tf.float16, tf.bfloat16) and (in_xla() or _compiles_kernels()):
        return by_matmul(subscripts, a, b, functools.partial(_widening_matmul, half=b.dtype))
    dtype = tf.bfloat16 if b.dtype == tf.bfloat16 else tf.float32
    return tf.cast(tf.einsum(subscripts, tf.cast(a, dtype), tf.cast(b, dtype)), tf.float32)


def barrier(x: Tensor) -> Tensor:
    if not in_xla():
        return x
    from tensorflow.compiler.tf2xla.python import xla  # The operation has no public name.

    return tf.nest.pack_sequence_as(x, xla.optimization_barrier(*tf.nest.flatten(x)))


def _is_label(logits: Tensor, ids: Tensor) -> Tensor:
    return ids[..., None] == tf.range(tf.shape(logits)[-1])


def _cross_entropy_forward(tensors: Sequence[Tensor]) -> tuple:
    logits, ids = tensors
    peak = tf.reduce_max(logits, axis=-1)
    log_total = tf.math.log(tf.reduce_sum(tf.exp(logits - peak[..., None]), axis=-1))
    of_label = tf.gather(logits, ids, batch_dims=ids.shape.rank)
    return log_total - (of_label - peak), log_total + peak


def _cross_entropy_backward(tensors: Sequence, outputs: Sequence, cotangents: Sequence) -> tuple:
    (logits, ids), log_total = tensors, outputs[1][..., None]
    d_losses, d_log_total = (x[..., None] for x in cotangents)
    d_logits = tf.exp(logits - log_total) * (d_losses + d_log_total)
    return d_logits - tf.where(_is_label(logits, ids), d_losses, 0.0), None


def cross_entropy(logits: Tensor, ids: Tensor) -> Tensor:
    if not in_xla():
        return tf.nn.sparse_softmax_cross_entropy_with_logits(ids, logits)
    # Under XLA, TensorFlow's operation holds four arrays of the logits' size.
    return custom_vjp(_cross_entropy_forward, _cross_entropy_backward, (logits, ids))[0]


def float_bits(x: Tensor) -> Tensor:
    return tf.bitcast(x, tf.int32)


def histogram(ids: Tensor, bins: int) -> Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(ids), ids, bins)


def input_gradient(function: Callable, x: Tensor) -> Tensor:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        total = tf.reduce_sum(function(x))
    return tape.gradient(total, x, unconnected_gradients="zero")


def replica() -> tuple[Index, int]:
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return 0, 1
    return context.replica_id_in_sync_group, context.num_replicas_in_sync


def replica_count(model: keras.Model) -> int:
    return model.distribute_strategy.num_replicas_in_sync


def replica_sum(x: Tensor) -> Tensor:
    return x if replica()[1] == 1 else tf.distribute.get_replica_context().all_reduce("sum", x)


def replica_concatenate(x: Tensor) -> Tensor:
    return x if replica()[1] == 1 else tf.distribute.get_replica_context().all_gather(x, axis=0)


def read_rows(variable: keras.Variable, rows: Tensor) -> Tensor:
    return tf.gather(variable.value, rows)


def write_rows(variable: keras.Variable, rows: Tensor, values: Tensor) -> None:
    variable.value.scatter_update(tf.IndexedSlices(values, rows))


def add_loss(layer: Any, loss: Tensor) -> None:
    if (replicas := replica()[1]) == 1:
        layer.add_loss(loss)
        return
    # Replicas are threads that share one list of losses, and take turns at each synchronized norm.
    # After the first barrier all have cleared the list, and after the second all see every
    # replica's entry.
    meet = tf.distribute.get_replica_context().merge_call
    meet(lambda _: None)
    layer.add_loss(loss - tf.stop_gradient(loss) * (1 - 1 / replicas))
    meet(lambda _: None)


def whole_gradients(grads: Sequence[Tensor]) -> tuple[list[Tensor], int]:
    return replica_sum([tf.convert_to_tensor(grad) for grad in grads]), replica()[1]


def sum_onto_first_replica(grads: Sequence[Tensor]) -> list[Tensor]:
    is_first = tf.equal(replica()[0], 0)
    sums = iter(whole_gradients([grad for grad in grads if grad is not None])[0])
    return [
        None if grad is None else tf.where(is_first, next(sums), tf.zeros((), grad.dtype))
        for grad in grads
    ]


class _OnlyReplica(tf.distribute.ReplicaContext):
    """A replica that has no others to wait for, and so may update variables inside a branch."""

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        return value


def apply_once(apply: Callable, grads: Sequence[Tensor], variables: Callable) -> None:
    def merged(strategy: tf.distribute.Strategy, grads: Sequence) -> None:
        with _OnlyReplica(strategy, 0):
            apply([None if x is None else strategy.experimental_local_results(x)[0] for x in grads])
        for variable in variables():  # A plain assignment has reached only the first copy.
            first, *others = strategy.experimental_local_results(variable.value)
            for copy in others:
                copy.assign(first)

    tf.distribute.get_replica_context().merge_call(merged, (sum_onto_first_replica(grads),))

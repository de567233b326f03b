"""Backend operations on TensorFlow. The package's docstring says what each does."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from hornwork.ops import sizes
from hornwork.ops.types import Index, Tensor


def _in_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def custom_vjp(forward: Callable, backward: Callable, tensors: Sequence[Tensor]) -> tuple:
    @tf.custom_gradient
    def function(*tensors: Tensor) -> tuple:
        outputs = forward(tensors)

        def gradient(*cotangents: Tensor) -> tuple:
            dense = [
                tf.zeros_like(output) if cotangent is None else tf.convert_to_tensor(cotangent)
                for output, cotangent in zip(outputs, cotangents, strict=True)
            ]
            return backward(tensors, outputs, dense)

        return outputs, gradient

    return function(*tensors)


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
    known = [size if isinstance(size, int) else None for size in shape]
    first, size = tf.stack(start), tf.stack(shape)
    # Under XLA only tf.slice takes a loop's index, and only the other has a second derivative.
    is_dense = sizes.is_always_dense()
    part = tf.strided_slice(x, first, first + size) if is_dense else tf.slice(x, first, size)
    return tf.ensure_shape(part, known)


def add_at(total: Tensor, start: Sequence[Index], update: Tensor) -> Tensor:
    shape = keras.ops.shape(update)
    if _in_xla():
        return keras.ops.slice_update(total, tf.stack(start), read(total, start, shape) + update)
    # Outside XLA a slice update copies all of `total`; a scatter of rows works in place.
    axes = [first + tf.range(size) for first, size in zip(start[:-1], shape[:-1], strict=True)]
    rows = tf.stack(tf.meshgrid(*axes, indexing="ij"), axis=-1)
    return tf.tensor_scatter_nd_add(total, rows, update)


def product(subscripts: str, a: Tensor, b: Tensor) -> Tensor:
    dtype = tf.bfloat16 if b.dtype == tf.bfloat16 else tf.float32
    return tf.cast(tf.einsum(subscripts, tf.cast(a, dtype), tf.cast(b, dtype)), tf.float32)


def barrier(x: Tensor) -> Tensor:
    return xla.optimization_barrier(x)[0] if _in_xla() else x


def cross_entropy(logits: Tensor, ids: Tensor) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(ids, logits)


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


def replica_sum(x: Tensor) -> Tensor:
    return x if replica()[1] == 1 else tf.distribute.get_replica_context().all_reduce("sum", x)


def add_loss(layer: Any, loss: Tensor) -> None:
    if (replicas := replica()[1]) == 1:
        layer.add_loss(loss)
        return
    # Replicas are threads that share one list of losses, and take turns at each synchronized norm.
    # Between these meetings all have cleared it, and then all see every replica's entry.
    meet = tf.distribute.get_replica_context().merge_call
    meet(lambda _: None)
    layer.add_loss(loss - tf.stop_gradient(loss) * (1 - 1 / replicas))
    meet(lambda _: None)


def whole_gradients(grads: Sequence[Tensor]) -> tuple[list[Tensor], int]:
    return replica_sum([tf.convert_to_tensor(grad) for grad in grads]), replica()[1]


def model_shards() -> int:
    return 1

"""Batch norms over the global batch.

Keras' `synchronized` is refused on torch, and on TensorFlow it does nothing under a padding mask.
"""

import contextlib
import functools
from collections.abc import Iterator

import keras
from keras import ops
from keras.layers import BatchNormalization

from hornwork.core.console import say
from hornwork.ops.backends import native
from hornwork.ops.types import Tensor
from hornwork.training.sublayers import sublayers


@contextlib.contextmanager
def synchronized(model: keras.Model) -> Iterator[None]:
    """In this, the model's batch norms share statistics."""
    norms = [x for x in sublayers(model) if isinstance(x, BatchNormalization)]
    for norm in norms:
        if type(norm).call is BatchNormalization.call and not norm.renorm:
            norm.call = functools.partial(_call, norm)
        elif norm.trainable and not norm.synchronized:
            say(f"Warning: {norm.name} is no plain batch norm, and sees only its device's share.")
    try:
        yield
    finally:
        for norm in norms:
            vars(norm).pop("call", None)


def _call(
    norm: BatchNormalization,
    inputs: Tensor,
    training: bool | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    if not (training and norm.trainable):
        return BatchNormalization.call(norm, inputs, training, mask)
    x = ops.cast(inputs, keras.backend.result_type(inputs.dtype, "float32"))
    axes = [axis for axis in range(x.ndim) if axis != norm.axis % x.ndim]

    def total(values: Tensor) -> Tensor:
        if mask is not None:
            values = ops.where(ops.expand_dims(ops.cast(mask, "bool"), -1), values, 0)
        return ops.sum(values, axes, keepdims=True)

    totals = native.replica_sum(ops.stack([total(x), total(ops.ones_like(x))]))
    sums, count = ops.unstack(totals, 2)
    count = ops.maximum(ops.stop_gradient(count), 1)
    mean = sums / count
    variance = native.replica_sum(total(ops.square(x - mean))) / count
    mean, variance = ops.reshape(mean, (-1,)), ops.reshape(variance, (-1,))
    for moving, new in [(norm.moving_mean, mean), (norm.moving_variance, variance)]:
        moving.assign(moving * norm.momentum + ops.stop_gradient(new) * (1 - norm.momentum))
    offset, scale = norm.beta if norm.center else None, norm.gamma if norm.scale else None
    outputs = ops.batch_normalization(x, mean, variance, norm.axis, offset, scale, norm.epsilon)
    return ops.cast(outputs, norm.compute_dtype)

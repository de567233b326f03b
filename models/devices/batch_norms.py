"""Batch norms over the global batch.

Keras' `synchronized` is refused on torch, and on TensorFlow it does nothing under a padding mask.
"""

import warnings

import keras
from keras import ops
from keras.layers import BatchNormalization

from hornwork.ops.backends import native
from hornwork.ops.sublayers import sublayers
from hornwork.ops.types import Tensor


def plain_batch_norms(model: keras.Model) -> list[BatchNormalization]:
    """Return the batch norms whose `call` can be replaced by `synchronized_call`."""
    plain = []
    for norm in (x for x in sublayers(model) if isinstance(x, BatchNormalization)):
        if type(norm).call is BatchNormalization.call and not norm.renorm:
            plain.append(norm)
        elif norm.trainable and not norm.synchronized:
            message = f"{norm.name} is no plain batch norm, so it uses per-device statistics."
            warnings.warn(message, stacklevel=2)
    return plain


def synchronized_call(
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

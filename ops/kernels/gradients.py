"""Custom backward passes for kernels that take nested arguments."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import keras
from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.nests import TensorSlots
from hornwork.ops.types import Tensor

Inputs = TypeVar("Inputs")


def with_backward(
    forward: Callable[[Inputs], tuple],
    backward: Callable[[Inputs, Sequence[Tensor], Sequence[Tensor]], Inputs],
    inputs: Inputs,
) -> tuple:
    """Return `forward(inputs)`, differentiated by `backward(inputs, outputs, cotangents)`.

    `inputs` is a nest of tensors and Python values. `backward` returns the same nest with each
    float tensor replaced by its gradient. Neither function may close over a tensor.
    """
    slots = TensorSlots(inputs)

    def flat_backward(
        tensors: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> tuple:
        gradients = slots.read(backward(slots.fill(tensors), outputs, cotangents))
        return tuple(
            ops.cast(gradient, x.dtype) if keras.backend.is_float_dtype(x.dtype) else None
            for gradient, x in zip(gradients, tensors, strict=True)
        )

    return native.custom_vjp(
        lambda tensors: forward(slots.fill(tensors)), flat_backward, slots.read(inputs)
    )

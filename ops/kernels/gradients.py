"""Written-out backward passes for kernels that take nested arguments."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import keras
from keras import ops

from hornwork.ops.backends import native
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
    leaves = keras.tree.flatten(inputs)
    indices = [index for index, leaf in enumerate(leaves) if ops.is_tensor(leaf)]

    def nest(tensors: Sequence[Tensor]) -> Inputs:
        given = dict(zip(indices, tensors, strict=True))
        return keras.tree.pack_sequence_as(inputs, [given.get(*pair) for pair in enumerate(leaves)])

    def flat_backward(
        tensors: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> tuple:
        gradients = keras.tree.flatten(backward(nest(tensors), outputs, cotangents))
        return tuple(
            ops.cast(gradients[index], tensor.dtype)
            if keras.backend.is_float_dtype(tensor.dtype)
            else None
            for index, tensor in zip(indices, tensors, strict=True)
        )

    tensors = [leaves[index] for index in indices]
    return native.custom_vjp(lambda tensors: forward(nest(tensors)), flat_backward, tensors)

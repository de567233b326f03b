"""Muon (Jordan et al., 2024) for convolutions, which Keras' own Muon leaves to Adam."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.ops.types import Tensor

# The Newton-Schulz polynomial that raises small singular values fastest.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_ROUNDS = 4
# An update has about the size of Adam's, so the same learning rates work (Liu et al., 2025).
_ROOT_MEAN_SQUARE = 0.2


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values moved near 1. Tall matrices are cheapest."""
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7)
    for _ in range(_ROUNDS):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        matrix = _A * matrix + ops.matmul(matrix, _B * gram + _C * ops.matmul(gram, gram))
    return matrix


@keras.saving.register_keras_serializable(package="hornwork")
class ConvMuon(keras.optimizers.AdamW):
    """Muon for the kernels of 2-D convolutions, and AdamW for all other weights.

    It takes AdamW's arguments. A kernel's update is its Nesterov momentum, with coefficient
    `beta_1`, orthogonalized over the filters.
    """

    def add_optimizer_variables(self, variables: Sequence, name: Any, **options: Any) -> Any:
        added = super().add_optimizer_variables(variables, name, **options)
        if name[0] == "momentum":
            self._first_moments = deque(added[0])  # Keras would track a list's items again.
        return added

    def _momentum_of(self, variable: Tensor) -> keras.Variable:
        # Keras has no public way from a replica's variable to its index.
        return self._first_moments[self._get_variable_index(variable)]

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        shape = tuple(variable.shape)
        if len(shape) != 4 or shape[-1] == 1:  # A depthwise kernel has no filters to orthogonalize.
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentum_of(variable)
        gradient = ops.cast(gradient, variable.dtype)
        self.assign(momentum, ops.multiply(momentum, self.beta_1) + gradient)
        nesterov = gradient + ops.multiply(momentum, self.beta_1)
        sides = math.prod(shape[:-1]), shape[-1]
        direction = ops.reshape(_orthogonalize(ops.reshape(nesterov, sides)), shape)
        size = ops.cast(learning_rate, variable.dtype) * _ROOT_MEAN_SQUARE * max(sides) ** 0.5
        self.assign_sub(variable, size * direction)

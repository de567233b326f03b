"""Calls and updates that leave chosen variables as they were."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from hornwork.ops.types import Tensor


def call_unchanged(layer: keras.Layer, *inputs: Any, frozen: bool = False, **options: Any) -> Any:
    """Call a layer, and drop its updates to norms' statistics and seeds.

    With `frozen`, its weights get no gradient from this call, though its inputs do.
    """
    values = [ops.convert_to_tensor(variable) for variable in layer.variables]
    if frozen:
        values = [ops.stop_gradient(value) for value in values]
    with keras.StatelessScope(list(zip(layer.variables, values, strict=True))):
        return layer(*inputs, **options)


def update_if(condition: Tensor, update: Callable, variables: Sequence[keras.Variable]) -> None:
    """Run `update`, then undo it on `variables` unless `condition` holds.

    `ops.cond` cannot hold assignments on JAX, or talk between replicas on TensorFlow.
    """
    before = [ops.copy(ops.convert_to_tensor(variable)) for variable in variables]
    update()
    for variable, old in zip(variables, before, strict=True):
        variable.assign(ops.where(condition, ops.convert_to_tensor(variable), old))

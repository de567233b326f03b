"""Calls and updates that leave chosen variables as they were."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from hornwork.ops.types import Tensor


def call_stateless(layer: keras.Layer, *inputs: Any, frozen: bool = False, **options: Any) -> Any:
    """Call a layer, and drop its updates to norms' statistics and seeds.

    With `frozen`, its weights get no gradient from this call, though its inputs do.
    """
    values = [ops.convert_to_tensor(variable) for variable in layer.variables]
    if frozen:
        values = [ops.stop_gradient(value) for value in values]
    with keras.StatelessScope(list(zip(layer.variables, values, strict=True))):
        return layer(*inputs, **options)


class _OneCall(keras.Layer):
    def call(self, x: Tensor, function: Callable) -> Any:
        return function(x)

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None) -> None:
        return None


_one_call = _OneCall(name="one_call", autocast=False, dtype="float32")


def in_one_call(function: Callable, x: Tensor) -> Any:
    """Return `function(x)`, where a layer's second call does not clear its first call's losses.

    On JAX, `fit` enters a model's `call` directly, so Keras takes each inner call for a new pass.
    """
    return _one_call(x, function=function)


def update_if(condition: Tensor, update: Callable, variables: Sequence[keras.Variable]) -> None:
    """Run `update`, then undo it on `variables` unless `condition` holds.

    `ops.cond` cannot hold assignments on JAX, or talk between replicas on TensorFlow.
    """
    before = [ops.copy(ops.convert_to_tensor(variable)) for variable in variables]
    update()
    for variable, old in zip(variables, before, strict=True):
        variable.assign(ops.where(condition, ops.convert_to_tensor(variable), old))


def copy_shared_buffers(variables: Sequence[keras.Variable]) -> None:
    """Give each variable a buffer of its own.

    On JAX, Keras' moving average leaves a weight and its average with one buffer. A step frees the
    buffers that it is given, so the next one would fail, or destroy the other variable.
    """
    owners: dict[int, keras.Variable] = {}
    for variable, value in [(x, x.value) for x in variables]:
        if owners.setdefault(id(value), variable) is not variable:
            variable.assign(ops.copy(value))

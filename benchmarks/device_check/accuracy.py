"""Each public layer and loss on tiny inputs, with the arguments that the tests give it."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import keras
import numpy as np
from keras import ops

from hornwork.ops import settings
from hornwork.ops.backends import native
from hornwork.ops.kernels import sizes
from tests.library.cases import CASES, output_and_gradients
from tests.support import call_with

PIECES: dict[str, Any] = {case.name: case for case in CASES}
# Of the largest value. A GPU's float32 products may keep only as many bits as float16 has.
TOLERANCES = {"float32": 0.01, "mixed_float16": 0.01, "mixed_bfloat16": 0.08}
# Fused kernels are slow to compile, and the workloads check all but the one for few relations.
_FUSED = ("RelationalAttention-cross",)


@contextlib.contextmanager
def _tiled(precision: str, is_fused: bool = False) -> Iterator[None]:
    """In this, tiny inputs take the kernels, as large ones do."""
    keras.config.set_dtype_policy(precision)
    try:
        with settings.restoring(), mock.patch.multiple(sizes, DENSE_PAIRS=0, DENSE_CLASSES=0):
            settings.set_fused_attention(is_fused)
            yield
    finally:
        keras.config.set_dtype_policy("float32")


def _results(name: str) -> list[np.ndarray]:
    keras.utils.set_random_seed(0)
    return keras.tree.flatten(output_and_gradients(PIECES[name], PIECES[name].create()))


def in_each_precision(name: str) -> dict:
    """The largest error of the output and the gradients, against the dense path in float32."""
    expected, errors = _results(name), {}
    for precision in TOLERANCES:
        with _tiled(precision, is_fused=name in _FUSED):
            pairs = zip(_results(name), expected, strict=True)
        shares = [np.abs(a - e).max() / max(np.abs(e).max(), 1) for a, e in pairs]
        errors[precision] = float(np.max(shares))
    return {"passed": all(errors[x] <= limit for x, limit in TOLERANCES.items()), "errors": errors}


def lowered_for_cuda(name: str) -> dict:
    """Have JAX write the half-precision gradient's program for CUDA, with a GPU's tiles."""
    import jax

    case = PIECES[name]
    with _tiled("mixed_float16"), mock.patch.object(native, "on_gpu", return_value=True):
        piece, inputs = case.create(), case.inputs(3, 7)
        weights = [] if case.is_loss else [x.value for x in piece.trainable_variables]

        def total(weights: list, inputs: dict) -> Any:
            output = piece(**inputs) if case.is_loss else call_with(piece, weights, **inputs)
            return ops.sum(ops.cast(output, "float32"))

        def step(weights: list, inputs: dict) -> Any:
            value, gradients = jax.value_and_grad(total, (0, 1), allow_int=True)(weights, inputs)
            return value, [x for x in jax.tree.leaves(gradients) if x.dtype != jax.dtypes.float0]

        exported = jax.export.export(jax.jit(step), platforms=["cuda"])(weights, inputs)
    return {"platforms": list(exported.platforms), "bytes": len(exported.mlir_module_serialized)}

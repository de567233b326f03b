"""Pieces and whole training steps in bfloat16, compiled by XLA for H100s.

Large weights never get a value, so each function here needs a process of its own.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import jax
import keras
from jax.experimental import topologies

from benchmarks import dense, ours
from benchmarks.h100 import card, triton_costs
from benchmarks.hlo import Program
from benchmarks.workloads import WORKLOADS, Problem
from hornwork import layers, models, ops
from hornwork.ops import split_variables
from hornwork.ops.backends import native
from hornwork.ops.kernels import triton
from hornwork.ops.kernels.fused import trial
from hornwork.ops.kernels.triton import trial as triton_trial

_PRECISION = "mixed_bfloat16"
_GLOBAL_BATCH = 4096


@contextlib.contextmanager
def _on_h100s(count: int) -> Iterator[jax.sharding.Mesh]:
    """In this, the kernels choose as on a GPU, and new weights are left without a value."""
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=card.XLA_TARGET, topology=f"1x1x{count}"
    )
    mesh = keras.distribution.DeviceMesh((count,), ["batch"], topology.devices)
    with (
        mock.patch.object(native, "on_gpu", lambda: True),
        keras.StatelessScope(initialize_variables=False),
        keras.distribution.DataParallel(mesh).scope(),
    ):
        yield mesh.backend_mesh


@contextlib.contextmanager
def _with_triton() -> Iterator[None]:
    """In this, the Triton kernels win their trials, and each launch states its cost."""
    launch = triton.backend.launch

    def with_cost(
        kernel: Any, grid: Any, inputs: Sequence, outputs: Sequence, **scalars: Any
    ) -> Any:
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs]
        moved, flops = triton_costs.of_launch(kernel.__name__, inputs, shapes, scalars)
        with jax.named_scope(f"bytes_{moved}_flops_{flops}"):
            return launch(kernel, grid, inputs, outputs, **scalars)

    with (
        mock.patch.multiple(triton.backend, launch=with_cost, capability=lambda: 90),
        mock.patch.object(triton_trial, "faster_of", lambda kernel, *_: kernel),
    ):
        yield


def _placed(x: Any, mesh: jax.sharding.Mesh, *axes: str) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=jax.NamedSharding(mesh, jax.P(*axes)))


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, "float32")


def _ids(count: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((count,), "int32")


def _cost(compiled: Any) -> dict[str, float]:
    program, memory = Program(compiled.as_text()), compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "scratch_bytes": memory.temp_size_in_bytes,
        "all_bytes": held + memory.temp_size_in_bytes,
        "launches": program.launches,
        "bytes_moved": program.bytes_moved,
        "bytes_sent": program.bytes_sent,
        "collectives_in_loops": program.collectives_in_loops,
        "seconds": program.estimated_seconds,
    }


def _problem(workload: str, shape: Sequence[int]) -> Problem:
    """A head has the shape (rows, classes, width). Another workload has only its own size."""
    if workload not in ("margin", "softmax"):
        return WORKLOADS[workload].create(shape[0], False)
    rows, classes, width = shape
    weights = {"kernel": _floats(width, classes), "bias": _floats(classes)}
    if workload == "margin":
        weights = {"centers": _floats(classes, width)}
    return Problem({"x": _floats(rows, width), **weights}, {"labels": _ids(rows)}, {}, 0)


def piece(workload: str, shape: Sequence[int], by_triton: bool) -> dict[str, dict[str, float]]:
    """The costs of a loss and its gradients on one card, by Triton or the tiles, and dense."""
    problem, kind = (
        _problem(workload, shape)._replace(precision=_PRECISION),
        WORKLOADS[workload].kind,
    )
    ops.set_fused_attention(False)
    with _on_h100s(1) as mesh, _with_triton() if by_triton else contextlib.nullcontext():
        arguments = jax.tree.map(lambda x: _placed(x, mesh), (problem.floats, problem.constants))

        def cost(solve: Callable) -> dict[str, float]:
            return _cost(jax.jit(jax.value_and_grad(solve(problem))).lower(*arguments).compile())

        return {"ours": cost(getattr(ours, kind)), "dense": cost(getattr(dense, kind))}


def margin_step(classes: int, by_triton: bool = False, **options: Any) -> dict[str, float]:
    """The cost on each of eight cards of `fit`'s step, at width 512 and with momentum."""
    keras.config.set_dtype_policy(_PRECISION)
    backbone = keras.Sequential([keras.layers.Dense(512), keras.layers.BatchNormalization()])
    model = models.MarginClassifier(backbone, classes, **options)
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9))
    ops.set_fused_attention(False)
    with _on_h100s(8) as mesh, _with_triton() if by_triton else contextlib.nullcontext():
        model(keras.KerasTensor((_GLOBAL_BATCH, 256)))
        model.optimizer.build(model.trainable_variables)
        groups = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )
        state = tuple(
            [_placed(x, mesh, *["batch"] * bool(split_variables.row_layout(x))) for x in group]
            for group in groups
        )
        batch = [
            _placed(x, mesh, "batch") for x in (_floats(_GLOBAL_BATCH, 256), _ids(_GLOBAL_BATCH))
        ]
        shardings = None, jax.tree.map(lambda x: x.sharding, state)
        step = jax.jit(model.train_step, donate_argnums=0, out_shardings=shardings)
        return _cost(step.lower(state, tuple(batch)).compile())


def cudnn(side: int, cards: int) -> dict[str, float]:
    """Compile `NonLocal` through cuDNN, and count the calls of its kernels. No trial can run."""
    from jax._src.cudnn import fused_attention_stablehlo as asking_the_card

    layer, x = layers.NonLocal(dtype=_PRECISION), _floats(2 * cards, side, side, 128)
    answers: dict[str, Any] = {
        "check_cudnn_version": lambda: 91200,
        "check_compute_capability": lambda needed: float(needed) <= 9,
        "is_cuda_compute_capability_equal": lambda asked: float(asked) == 9,
    }
    with (
        _on_h100s(cards) as mesh,
        mock.patch.multiple(asking_the_card, **answers),
        mock.patch.object(trial, "find_fault", return_value=None),
    ):
        layer.build(x.shape)

        def loss(weights: list, x: jax.Array) -> jax.Array:
            with keras.StatelessScope(list(zip(layer.weights, weights, strict=True))):
                return dense.mean_square(layer(x))

        weights = [_placed(weight, mesh) for weight in layer.weights]
        compiled = jax.jit(jax.grad(loss)).lower(weights, _placed(x, mesh, "batch")).compile()
    return {**_cost(compiled), "kernels": compiled.as_text().count('target="__cudnn$fmha')}

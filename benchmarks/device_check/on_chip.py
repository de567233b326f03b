"""Each Triton kernel at full size, beside the tiles, the dense form and other libraries."""

import contextlib
import functools
from collections.abc import Callable
from importlib.util import find_spec
from unittest import mock

import keras
import numpy as np

from benchmarks import frameworks, measure
from benchmarks.workloads import WORKLOADS, Problem
from hornwork.ops import settings
from hornwork.ops.kernels.triton import trial

# Rows, classes and width, or the length.
SHAPES = {"margin": (512, 10**6, 512), "softmax": (8192, 128_256, 1024), "relative": (4096,)}
_SMALL_SHAPES = {"margin": (4, 4100, 16), "softmax": (4, 4100, 16), "relative": (16,)}
_PEERS = ("liger_kernel", "cut_cross_entropy")


def _problem(name: str, shape: tuple[int, ...]) -> Problem:
    if name == "relative":
        return WORKLOADS[name].create(shape[0], False)
    (rows, classes, width), rng = shape, np.random.default_rng(0)
    sides = {"kernel": (width, classes), "bias": (classes,)}
    sides = {"x": (rows, width), **({"centers": (classes, width)} if name == "margin" else sides)}
    floats = {key: rng.standard_normal(x, np.float32) / width**0.25 for key, x in sides.items()}
    return Problem(floats, {"labels": rng.integers(classes, size=rows, dtype=np.int32)}, {}, 0)


def _timed(make_step: Callable[[], frameworks.Step], path: int | None = None) -> dict:
    """Time a step. `path` is 0 to take the kernel without a trial, or 1 to take its rival."""
    choice = mock.patch.object(trial, "faster_of", lambda *paths: paths[path or 0])
    with contextlib.nullcontext() if path is None else choice:
        step = make_step()
        result = measure.fingerprint(step.run())
        return {**result, "seconds": measure.median_seconds(step.run, 0.2)}


def beside_rivals(name: str, small: bool) -> dict:
    shape = (_SMALL_SHAPES if small else SHAPES)[name]
    problem = _problem(name, shape)._replace(precision="mixed_bfloat16")
    ours, dense = (functools.partial(measure.step_for, x, name, problem) for x in ("ours", "dense"))
    results = {"triton": _timed(ours, 0), "dense": _timed(dense)}
    with settings.restoring():
        settings.set_fused_attention(False)
        results["tiles"] = _timed(ours)
    if name == "relative" and keras.backend.backend() == "torch":
        results["flex_attention"] = _timed(ours, 1)
    for peer in (x for x in _PEERS if name == "softmax" and not small and find_spec(x)):
        from benchmarks import triton_peers

        loss = getattr(triton_peers, peer)(problem)
        results[peer] = _timed(functools.partial(frameworks.on_torch, loss, problem))
    error = measure.disagreement(results["triton"], results["tiles"])
    seconds = {side: x["seconds"] for side, x in results.items()}
    return {
        "passed": error <= trial.TOLERANCES["bfloat16"],
        "error": error,
        "seconds": seconds,
        "time_over_dense": seconds["triton"] / seconds["dense"],
    }

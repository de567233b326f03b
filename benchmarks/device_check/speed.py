"""The benchmark's workloads, all in this process."""

import functools
from importlib.util import find_spec

from benchmarks import measure
from benchmarks.workloads import WORKLOADS, Problem
from hornwork.ops import settings
from hornwork.ops.backends import native

TILED = ("margin", "relative", "relational", "embedded_gaussian")
_MEGABYTES = (32, 128, 512, 2048)
# Relative to the gradient's norm.
_TOLERANCES = {"float32": 0.01, "mixed_float16": 0.02, "mixed_bfloat16": 0.1}


def _timed_precision() -> str:
    return "mixed_bfloat16" if native.on_gpu() else "float32"


@functools.cache
def _problem(name: str, small: bool) -> Problem:
    """With floats that bfloat16 holds, or rounding them would change which pixels are mined."""
    workload = WORKLOADS[name]
    problem = workload.create(workload.small_size if small else workload.size, small)
    floats = {k: (x.view("int32") & -(2**16)).view("float32") for k, x in problem.floats.items()}
    return problem._replace(floats=floats)


@functools.cache
def _run(
    side: str,
    name: str,
    small: bool,
    precision: str,
    is_fused: bool = True,
    megabytes: int | None = None,
) -> dict:
    with settings.restoring():
        settings.set_fused_attention(is_fused)
        settings.set_tile_budget(megabytes)
        step = measure.step_for(side, name, _problem(name, small)._replace(precision=precision))
        result = measure.fingerprint(step.run())
        return {**result, "seconds": measure.median_seconds(step.run, 0.01 if small else 0.2)}


def in_each_precision(name: str, small: bool) -> dict:
    """The path that users get, against the portable one in float32."""
    expected = _run("ours", name, small, "float32", is_fused=False)
    results = {precision: _run("ours", name, small, precision) for precision in _TOLERANCES}
    errors = {precision: measure.disagreement(x, expected) for precision, x in results.items()}
    return {
        "passed": all(errors[precision] <= limit for precision, limit in _TOLERANCES.items()),
        "errors": errors,
        "seconds": {precision: x["seconds"] for precision, x in results.items()},
    }


def beside_rivals(name: str, small: bool) -> dict:
    """The peer is left out unless torch is installed, and has the same kind of device."""
    sides, precision = ["ours", "dense"], _timed_precision()
    if WORKLOADS[name].peer and find_spec("torch"):
        import torch

        sides += ["peer"] if torch.cuda.is_available() == native.on_gpu() else []
    seconds = {side: _run(side, name, small, precision)["seconds"] for side in sides}
    return {"precision": precision, "seconds": seconds}


def by_tile_budget(name: str, small: bool) -> dict:
    """The portable path's seconds for each budget in megabytes."""
    precision = _timed_precision()
    seconds = {x: _run("ours", name, small, precision, False, x)["seconds"] for x in _MEGABYTES}
    return {"precision": precision, "seconds": seconds}

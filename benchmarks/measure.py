"""One side's measurements, in a process of their own. Prints one JSON object.

python -m benchmarks.measure FUNCTION '{"argument": value}'
"""

import ctypes
import functools
import gc
import importlib
import json
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.frameworks import Step, make_step, on_torch
from benchmarks.workloads import WORKLOADS, Problem

# Without it, the gradients would vanish in float16.
_LOSS_SCALE = 2**12


def processor() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else platform.machine()


def _process_bytes() -> tuple[int, int]:
    status = Path("/proc/self/status").read_text()
    now, peak = (int(re.findall(rf"{name}:\s*(\d+)", status)[0]) for name in ("VmRSS", "VmHWM"))
    return now * 1024, peak * 1024


def _extra_bytes(step: Step) -> tuple[int, tuple]:
    """A step's peak memory above that at its start, and its result. Compiling is left out."""
    if step.needs_warm_up:
        step.run()
    gc.collect()
    if step.counted_bytes is None:  # Give freed pages back, then have Linux forget the peak so far.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    read = step.counted_bytes or _process_bytes
    before, result = read()[0], step.run()
    return read()[1] - before, result


def median_seconds(run: Callable, seconds: float) -> float:
    """Over at least three runs, and as many more as fit in `seconds`."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@functools.cache  # Nothing that was made for the step may be freed while it is measured.
def _problem(name: str, size: int, small: bool) -> Problem:
    return WORKLOADS[name].create(size, small)


def _step(side: str, name: str, size: int, small: bool = False) -> Step:
    return step_for(side, name, _problem(name, size, small))


def step_for(side: str, name: str, problem: Problem) -> Step:
    solve = getattr(importlib.import_module(f"benchmarks.{side}"), WORKLOADS[name].kind)
    loss, make = solve(problem), on_torch if side == "peer" else make_step
    return make(lambda floats, constants: loss(floats, constants) * _LOSS_SCALE, problem)


def fingerprint(result: tuple) -> dict:
    """The loss, and some thousand entries of the inputs' gradient."""
    gradient = result[1]["x"]
    gradient = np.asarray(gradient.cpu() if "torch" in str(type(gradient)) else gradient).ravel()
    return {"loss": float(result[0]), "gradient": gradient[:: len(gradient) // 2000 | 1].tolist()}


def disagreement(ours: dict, other: dict) -> float:
    """The larger relative difference of two fingerprints' parts."""
    errors = [
        np.linalg.norm(np.subtract(ours[key], other[key])) / np.linalg.norm(other[key])
        for key in ("loss", "gradient")
    ]
    return float(np.max(errors))


def take_turns(side: str, name: str) -> dict:
    """Print the step's memory and fingerprint, then time it for each line of input."""
    step = _step(side, name, WORKLOADS[name].size)
    extra, result = _extra_bytes(step)
    print(json.dumps({"bytes": extra, **fingerprint(result)}), flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        step.run()
        print(time.perf_counter() - start, flush=True)
    return {}


def memory(side: str, name: str, size: int) -> dict:
    return {"bytes": _extra_bytes(_step(side, name, size))[0]}


def small(names: list[str]) -> dict:
    """Both sides take turns in one process, since drift would swamp differences this small."""
    results = {}
    for name in names:
        steps = {x: _step(x, name, WORKLOADS[name].small_size, True) for x in ("ours", "dense")}
        results[name] = {side: fingerprint(step.run()) for side, step in steps.items()}
        rounds = [
            {x: median_seconds(step.run, 0.05) for x, step in steps.items()} for _ in range(15)
        ]
        for side in steps:
            results[name][side]["seconds"] = statistics.median(times[side] for times in rounds)
    return results


def floor() -> dict:
    """The backend's rate on large square matrix products."""
    from keras import ops

    x = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    problem = Problem({"x": x, "y": x}, {"z": x}, {}, 6 * 2048**3)
    step = make_step(lambda w, c: ops.sum(ops.matmul(w["x"], w["y"]) * c["z"]), problem)
    step.run()
    return {"flops_per_second": problem.flops / median_seconds(step.run, 1)}


def fit_step(classes: int, sample_rate: float, width: int = 128, is_sparse: bool = False) -> dict:
    """A whole `fit` step of the margin head, with SGD and momentum."""
    import keras

    from hornwork.models import MarginClassifier

    rng, steps = np.random.default_rng(0), 9 if is_sparse else 4
    x = rng.standard_normal((512, width), np.float32)
    model = MarginClassifier(keras.layers.Dense(width), classes, is_sparse, sample_rate=sample_rate)
    model.compile(keras.optimizers.SGD(0.1, 0.9), jit_compile=keras.backend.backend() != "torch")
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    labels = rng.integers(classes, size=len(x))
    model.fit(x, labels, batch_size=512, epochs=steps, verbose=0, callbacks=[clock])
    return {"seconds": float(np.median(np.diff(ends))), "bytes": _process_bytes()[1]}


def window(length: int, reach: int) -> dict:
    """Causal attention with distances, at 8 heads of 64 and without its projections."""
    from keras import ops

    from hornwork.ops.kernels.attention import Attention, attend
    from hornwork.ops.kernels.pairs import ByDistance, ByKey
    from hornwork.ops.kernels.scores import Band

    rng = np.random.default_rng(0)
    shapes = dict.fromkeys("xpkv", (1, 8, length, 64)) | {"r": (8, 2 * length, 64)}
    floats = {name: rng.standard_normal(x, np.float32) / 8 for name, x in shapes.items()}

    def loss(band: Band | None, w: dict, _: dict) -> object:
        terms = (w["x"], w["p"]), (ByKey(w["k"]), ByDistance(w["r"], length)), (ByKey(w["v"]),)
        return ops.sum(ops.square(attend(Attention(*terms, causal_offset=0, band=band))))

    def seconds(band: Band | None) -> float:
        step = make_step(functools.partial(loss, band), Problem(floats, {}, {}, 0))
        return median_seconds(step.run, 1)

    return {"window": seconds(Band(reach, 0)), "full": seconds(None)}


def runner_step() -> dict:
    from benchmarks import runner

    return runner.against_bare_fit()


def images(name: str, cores: int = 0, **arguments: int) -> dict:
    """A function of `benchmarks.images`, on so many cores."""
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    from benchmarks import images

    return {**getattr(images, name)(**arguments), "bytes": _process_bytes()[1]}


def decode() -> dict:
    from benchmarks import decoding

    return decoding.cached_and_uncached()


if __name__ == "__main__":
    functions = (take_turns, memory, small, floor, fit_step, window, runner_step, images, decode)
    function = {x.__name__: x for x in functions}[sys.argv[1]]
    print(json.dumps(function(**json.loads(sys.argv[2]))))

"""Check each piece on this machine's first device, time the kernels, and write one JSON file."""

import functools
import importlib.metadata
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from absl import app, flags

from benchmarks.workloads import WORKLOADS

# Keras would import TensorFlow, which need not be there. JAX must leave memory to torch's peers.
_INSTALLED = [name for name in ("jax", "torch", "tensorflow") if find_spec(name)]
os.environ.setdefault("KERAS_BACKEND", next(iter(_INSTALLED), "jax"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import keras

from benchmarks.device_check import accuracy, on_chip, speed
from benchmarks.measure import processor
from hornwork.ops.backends import native
from hornwork.ops.kernels import fused, triton
from hornwork.ops.kernels.triton import trial

_FLAGS = flags.FLAGS
flags.DEFINE_string("output", "build/device-check.json", "Where to write the results.")
flags.DEFINE_float("minutes", 7, "No measurement starts after this long.", lower_bound=0)
flags.DEFINE_list("pieces", list(accuracy.PIECES), "The layers and losses to check.")
flags.DEFINE_list("workloads", list(WORKLOADS), "The workloads to check and time.")
flags.DEFINE_bool("small", False, "Take small inputs, which only shows that the check runs.")
flags.register_validator(
    "pieces", lambda x: set(x) <= set(accuracy.PIECES), f"Choose from {[*accuracy.PIECES]}."
)
flags.register_validator(
    "workloads", lambda x: set(x) <= set(WORKLOADS), f"Choose from {[*WORKLOADS]}."
)


def _measurements() -> Iterator[tuple[str, str, Callable[[], dict]]]:
    """Each one's section, name and function. What matters most comes first."""
    for name in (x for x in _FLAGS.workloads if x in on_chip.SHAPES and triton.backend.is_ready()):
        yield "triton", name, functools.partial(on_chip.beside_rivals, name, _FLAGS.small)
    for name in _FLAGS.workloads:
        yield "kernels", name, functools.partial(speed.in_each_precision, name, _FLAGS.small)
    for name in _FLAGS.pieces:
        yield "pieces", name, functools.partial(accuracy.in_each_precision, name)
    for name in _FLAGS.workloads:
        yield "rivals", name, functools.partial(speed.beside_rivals, name, _FLAGS.small)
    for name in (x for x in _FLAGS.workloads if x in speed.TILED):
        yield "tiles", name, functools.partial(speed.by_tile_budget, name, _FLAGS.small)
    if keras.backend.backend() == "jax" and not native.on_gpu():
        for name in _FLAGS.pieces:
            yield "lowered_for_cuda", name, functools.partial(accuracy.lowered_for_cuda, name)


def main(arguments: Sequence[str]) -> None:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected argument {arguments[1]!r}.")
    backend, start, output = keras.backend.backend(), time.monotonic(), Path(_FLAGS.output)
    report: dict = {
        "device": native.gpu_name() if native.on_gpu() else processor(),
        "is_gpu": native.on_gpu(),
        "backend": backend,
        "versions": {"keras": keras.version(), backend: importlib.metadata.version(backend)},
        "small_inputs": _FLAGS.small,
        "failed": [],
        "left_out": [],
    }
    print(f"Checking {report['device']} on {backend}.", flush=True)
    output.parent.mkdir(parents=True, exist_ok=True)
    for section, name, measure in _measurements():
        if time.monotonic() - start > 60 * _FLAGS.minutes:
            report["left_out"].append(f"{section}/{name}")
        else:
            try:
                result = measure()
            except Exception as error:  # One piece's fault must not hide the others' results.
                result = {"passed": False, "error": f"{error!r:.2000}"}
            report.setdefault(section, {})[name] = result
            if not result.get("passed", True):
                report["failed"].append(f"{section}/{name}")
            print(f"{section}/{name}: {json.dumps(result)}", flush=True)
        report["fused_trials"] = {str(x): fault or "passed" for x, fault in fused.faults.items()}
        report["triton_trials"] = {name: x._asdict() for name, x in trial.verdicts.items()}
        report["seconds"] = round(time.monotonic() - start)
        output.write_text(json.dumps(report, indent=2) + "\n")
    failed = report["failed"] + [str(x) for x, fault in fused.faults.items() if fault]
    failed += [name for name, verdict in trial.verdicts.items() if verdict.fault]
    counts = f"{len(failed)} failed, {len(report['left_out'])} left out for time"
    print(f"Wrote {output}: {counts}.", *failed, sep="\n")
    sys.exit(bool(failed))


app.run(main)

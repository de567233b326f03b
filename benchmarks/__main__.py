"""Time forward plus backward, and measure peak extra memory. Needs Linux and a quiet machine."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks.workloads import WORKLOADS

_PARTS = ["table", "small", "scale", "growth", "runner", "files", "decoding"]
_INSTALLED = [x for x in ("tensorflow", "jax", "torch") if importlib.util.find_spec(x)]
_FLAGS = flags.FLAGS
flags.DEFINE_list("parts", _PARTS, "What to measure.")
flags.DEFINE_list("backends", _INSTALLED, "The backends to measure on.")
flags.DEFINE_list("workloads", list(WORKLOADS), "The workloads to measure.")
flags.DEFINE_string("peers", "build/peers/bin/python", "The peers' Python, from `make peers`.")
flags.DEFINE_string("picture", "build/growth.png", "Where to draw the growth curves.")
flags.register_validator("parts", lambda x: set(x) <= set(_PARTS), f"Choose from {_PARTS}.")
flags.register_validator(
    "backends", lambda x: set(x) <= set(_INSTALLED), f"Choose from {_INSTALLED}."
)
flags.register_validator(
    "workloads", lambda x: set(x) <= set(WORKLOADS), f"Choose from {[*WORKLOADS]}."
)


def _measure(backend: str, function: str, **arguments: Any) -> dict:
    python = _FLAGS.peers if arguments.get("side") == "peer" else sys.executable
    process = subprocess.run(
        [python, "-m", "benchmarks.measure", function, json.dumps(arguments)],
        env={**os.environ, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(f"{function} {arguments} failed on {backend}:\n{process.stderr}")
    return json.loads(process.stdout.splitlines()[-1])


def _check_agreement(name: str, ours: dict, other: dict) -> None:
    for key in ("loss", "gradient"):
        error = np.linalg.norm(np.subtract(ours[key], other[key])) / np.linalg.norm(other[key])
        if not error < 0.01:  # A GPU's default matrix products keep only ten bits.
            sys.exit(f"The sides of {name} disagree: their {key} differs by {error:.1%}.")


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _header(*cells: str) -> None:
    print()
    _row(*cells)
    print("|---" * len(cells) + "|")


def _cost(result: dict) -> str:
    return f"{result['seconds']:.3f} s, {result['bytes'] / 1e6:,.0f} MB"


def table(backends: Sequence[str], names: Sequence[str]) -> None:
    has_peers = Path(_FLAGS.peers).exists()
    if not has_peers:
        print("Leaving out the peers; `make peers` installs them.", file=sys.stderr)
    rates = {backend: _measure(backend, "floor")["flops_per_second"] for backend in backends}
    _header(
        "Workload", "Backend", "Hornwork", "Dense", "Time ÷", "Memory ÷", "Floor", "Peer", "Lead"
    )
    for name in names:
        workload = WORKLOADS[name]
        is_compared = has_peers and workload.peer
        peer = _measure("torch", "full", side="peer", name=name) if is_compared else None
        flops = workload.create(workload.size, False).flops
        for backend in backends:
            ours, dense = (_measure(backend, "full", side=x, name=name) for x in ("ours", "dense"))
            for other in filter(None, (dense, peer)):
                _check_agreement(name, ours, other)
            ratios = (f"{ours[key] / dense[key]:.2f}" for key in ("seconds", "bytes"))
            floor = f"{flops / rates[backend]:.3f} s" if flops else ""
            lead = (_cost(peer), f"{peer['seconds'] / ours['seconds']:.1f}×") if peer else ("", "")
            _row(name, backend, _cost(ours), _cost(dense), *ratios, floor, *lead)


def small(backends: Sequence[str], names: Sequence[str]) -> None:
    _header("Small input: time ÷ dense", *names)
    for backend in backends:
        results = _measure(backend, "small", names=names)
        for name, sides in results.items():
            _check_agreement(name, sides["ours"], sides["dense"])
        _row(
            backend,
            *(f"{x['ours']['seconds'] / x['dense']['seconds']:.2f}" for x in results.values()),
        )


def scale(backends: Sequence[str], names: Sequence[str]) -> None:
    _header("At scale", "1,000,000 classes", "at sample_rate=0.1", "Speed-up", "Length 32,768")
    for backend in backends:
        whole, sampled = (
            _measure(backend, "fit_step", classes=10**6, sample_rate=x) for x in (1, 0.1)
        )
        long = _measure(backend, "memory", side="ours", name="relative", size=32_768)
        speed_up = f"{whole['seconds'] / sampled['seconds']:.1f}×"
        _row(backend, _cost(whole), _cost(sampled), speed_up, f"{long['bytes'] / 1e6:,.0f} MB")


def growth(backends: Sequence[str], names: Sequence[str]) -> None:
    from matplotlib.figure import Figure

    backend = "jax" if "jax" in backends else backends[0]  # JAX needs no step to warm up.
    figure = Figure(figsize=(10, 2.8 * -(-len(names) // 3)), layout="constrained")
    figure.suptitle(f"Peak extra memory of forward plus backward, on {backend}")

    def curve(side: str, name: str, factors: Iterable[float]) -> tuple[list[int], list[float]]:
        sizes = [round(WORKLOADS[name].size * factor) for factor in factors]
        results = [_measure(backend, "memory", side=side, name=name, size=size) for size in sizes]
        return sizes, [result["bytes"] / 1e6 for result in results]

    _header(f"Memory on {backend}", "1×", "3×", "10×")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(-(-len(names) // 3), 3, place)
        sizes, megabytes = curve("ours", name, (1, 3, 10))
        _row(name, *(f"{x:,.0f} MB" for x in megabytes))
        axes.loglog(*curve("dense", name, (0.5, 1, 2)), "o-", color="C1", label="dense")
        axes.loglog(sizes, megabytes, "o-", color="C0", label="Hornwork")
        axes.set(title=name, xlabel=WORKLOADS[name].axis, ylabel="MB")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_xticks([], minor=True)
        axes.legend(frameon=False)
    Path(_FLAGS.picture).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(_FLAGS.picture, dpi=90)


def runner(backends: Sequence[str], names: Sequence[str]) -> None:
    _header("A step of the digits preset", "`hornwork train`", "Bare `model.fit`", "Ratio")
    for backend in backends:
        ours, bare = _measure(backend, "runner_step").values()
        _row(backend, f"{ours * 1e3:.1f} ms", f"{bare * 1e3:.1f} ms", f"{ours / bare:.2f}")


def files(backends: Sequence[str], names: Sequence[str]) -> None:
    _header(f"Files on {backends[0]}", "Peak memory", "A step", "With batches ready", "For input")
    for count in (1_000, 10_000):
        result = _measure(backends[0], "from_files", count=count)
        streamed, ready = result["streamed"], result["ready"]
        times = (f"{x * 1e3:.0f} ms" for x in (streamed, ready))
        _row(
            f"{count:,}", f"{result['bytes'] / 1e6:,.0f} MB", *times, f"{1 - ready / streamed:.0%}"
        )


def decoding(backends: Sequence[str], names: Sequence[str]) -> None:
    _header("Decoding 512 tokens", "Cached", "Uncached", "Speed-up")
    for backend in backends:
        cached, uncached = _measure(backend, "decode").values()
        _row(backend, f"{cached:.2f} s", f"{uncached:.1f} s", f"{uncached / cached:.1f}×")


def main(arguments: Sequence[str]) -> None:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected argument {arguments[1]!r}.")
    for part in (table, small, scale, growth, runner, files, decoding):
        if part.__name__ in _FLAGS.parts:
            part(_FLAGS.backends, _FLAGS.workloads)


app.run(main)

"""Time forward plus backward, and measure peak extra memory. Needs Linux and a quiet machine."""

import contextlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks.measure import disagreement, processor
from benchmarks.workloads import WORKLOADS

_PARTS = ["table", "dense", "small", "scale", "sparse", "window", "growth"]
_PARTS += ["runner", "files", "decoding"]
_INSTALLED = [x for x in ("tensorflow", "jax", "torch") if importlib.util.find_spec(x)]
_FLAGS = flags.FLAGS
flags.DEFINE_list("parts", _PARTS, "What to measure.")
flags.DEFINE_list("backends", _INSTALLED, "The backends to measure on.")
flags.DEFINE_list("workloads", list(WORKLOADS), "The workloads to measure.")
flags.DEFINE_integer("rounds", 9, "How many turns each side of the table takes.", lower_bound=1)
flags.DEFINE_string("picture", "build/growth.png", "Where to draw the growth curves.")
flags.register_validator("parts", lambda x: set(x) <= set(_PARTS), f"Choose from {_PARTS}.")
flags.register_validator(
    "backends", lambda x: set(x) <= set(_INSTALLED), f"Choose from {_INSTALLED}."
)
flags.register_validator(
    "workloads", lambda x: set(x) <= set(WORKLOADS), f"Choose from {[*WORKLOADS]}."
)


@contextlib.contextmanager
def _process(backend: str, function: str, **arguments: Any) -> Iterator[Any]:
    """A process of `benchmarks.measure`. What it logs is shown only if it fails."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.measure", function, json.dumps(arguments)],
            env={**os.environ, "KERAS_BACKEND": backend, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.communicate()
            if process.returncode:
                log.seek(0)
                sys.exit(f"{function} {arguments} failed on {backend}:\n{log.read()}")


def _measure(backend: str, function: str, **arguments: Any) -> dict:
    with _process(backend, function, **arguments) as process:
        return json.loads(process.stdout.readlines()[-1])


def _in_turns(name: str, sides: Sequence[tuple[str, str]], rounds: int) -> list[dict]:
    """The results of each (backend, side). They take turns, since a machine's speed drifts."""
    with contextlib.ExitStack() as stack:
        processes, results = [], []
        for backend, side in sides:
            processes.append(
                stack.enter_context(_process(backend, "take_turns", side=side, name=name))
            )
            results.append({**json.loads(processes[-1].stdout.readline()), "times": []})
        for _ in range(rounds):
            for process, result in zip(processes, results, strict=True):
                time.sleep(0.05)  # The last side's threads spin for a while.
                print(file=process.stdin, flush=True)
                result["times"].append(float(process.stdout.readline()))
    return [{**x, "seconds": statistics.median(x["times"])} for x in results]


def _check_agreement(name: str, ours: dict, other: dict) -> None:
    if not (error := disagreement(ours, other)) < 0.01:  # A GPU's products may keep only ten bits.
        sys.exit(f"The sides of {name} disagree by {error:.1%}.")


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _header(*cells: str) -> None:
    print()
    _row(*cells)
    print("|---" * len(cells) + "|")


def _cost(result: dict) -> str:
    return f"{result['seconds']:.3f} s, {result['bytes'] / 1e6:,.0f} MB"


def table(backends: Sequence[str], names: Sequence[str]) -> None:
    if "torch" not in _INSTALLED:
        print("Leaving out the peers, which need torch.", file=sys.stderr)
        return
    _header("Workload", "Peer", "Its cost", "Backend", "Hornwork", "Time ÷ peer", "Middle half")
    for name in (x for x in names if WORKLOADS[x].peer):
        sides = [("torch", "peer"), *((backend, "ours") for backend in backends)]
        peer, *results = _in_turns(name, sides, _FLAGS.rounds)
        for backend, ours in zip(backends, results, strict=True):
            if not WORKLOADS[name].peer_is_floor:
                _check_agreement(name, ours, peer)
            low, ratio, high = np.percentile(np.divide(ours["times"], peer["times"]), (25, 50, 75))
            cells = _cost(ours), f"{ratio:.2f}", f"{low:.2f} to {high:.2f}"
            _row(name, WORKLOADS[name].peer, _cost(peer), backend, *cells)


def dense(backends: Sequence[str], names: Sequence[str]) -> None:
    rates = {backend: _measure(backend, "floor")["flops_per_second"] for backend in backends}
    _header("Workload", "Backend", "Hornwork", "Dense", "Time ÷", "Memory ÷", "Floor")
    for name in names:
        flops = WORKLOADS[name].create(WORKLOADS[name].size, False).flops
        for backend in backends:
            ours, plain = _in_turns(name, [(backend, "ours"), (backend, "dense")], rounds=3)
            _check_agreement(name, ours, plain)
            ratios = (f"{ours[key] / plain[key]:.2f}" for key in ("seconds", "bytes"))
            floor = f"{flops / rates[backend]:.3f} s" if flops else ""
            _row(name, backend, _cost(ours), _cost(plain), *ratios, floor)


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


def sparse(backends: Sequence[str], names: Sequence[str]) -> None:
    _header("Sparse updates", "1,000,000 classes at 10%", "10,000,000 at 1%", "Time ÷")
    for backend in backends:
        few, many = (
            _measure(backend, "fit_step", classes=n, sample_rate=1e5 / n, width=64, is_sparse=True)
            for n in (10**6, 10**7)
        )
        _row(backend, _cost(few), _cost(many), f"{many['seconds'] / few['seconds']:.2f}")


def window(backends: Sequence[str], names: Sequence[str]) -> None:
    _header("Attention at length 8,192", "Window of 512", "No window", "Time ÷")
    for backend in backends:
        part, full = _measure(backend, "window", length=8192, reach=512).values()
        _row(backend, f"{part:.2f} s", f"{full:.2f} s", f"{part / full:.2f}")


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
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(-(-len(names) // 3), 3, index)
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
    def measure(name: str, **arguments: int) -> dict:
        return _measure(backends[0], "images", name=name, **arguments)

    _header("JPEGs", "Cores", "Side", "CPU for an image", "÷ plain", "Images a second")
    for width, height, size, cores in [(500, 375, 224, 1), (500, 375, 224, 2), (1000, 750, 64, 2)]:
        sides = measure("throughput", width=width, height=height, size=size, cores=cores)
        for side, x in ((side, x) for side, x in sides.items() if side != "bytes"):
            cost = f"{x['cpu'] * 1e3:.2f} ms", f"{x['cpu'] / sides['plain']['cpu']:.2f}"
            _row(f"{width} × {height} to {size}", cores, side, *cost, f"{x['rate']:,.0f}")
    _header("Files", "To the first step", "To plain tf.data's first batch", "Peak memory")
    for count in (2_000, 200_000):
        x = measure("first_step", count=count)
        _row(
            f"{count:,}", f"{x['ours']:.1f} s", f"{x['plain']:.1f} s", f"{x['bytes'] / 1e6:,.0f} MB"
        )
    x = measure("shares")
    print(f"\nOf a batch of {x['batch']}, two simulated processes decode {x['decoded']}.")
    x = measure("validation", count=20_000)
    print(
        f"identify embeds 20,000 images {x['embedded']} time(s), and compares them {x['compared']}."
    )


def decoding(backends: Sequence[str], names: Sequence[str]) -> None:
    _header("Decoding 512 tokens", "Cached", "Uncached", "Speed-up")
    for backend in backends:
        cached, uncached = _measure(backend, "decode").values()
        _row(backend, f"{cached:.2f} s", f"{uncached:.1f} s", f"{uncached / cached:.1f}×")


def main(arguments: Sequence[str]) -> None:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected argument {arguments[1]!r}.")
    print(f"On {os.cpu_count()} cores of an {processor()}.")
    for part in (table, dense, small, scale, sparse, window, growth, runner, files, decoding):
        if part.__name__ in _FLAGS.parts:
            part(_FLAGS.backends, _FLAGS.workloads)


app.run(main)

"""The SavedModel: written under the TensorFlow backend, then checked against the Keras model."""

import errno
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork import atomic
from hornwork.console import say
from hornwork.errors import UserError
from hornwork.runs import Run
from hornwork.tasks.base import Endpoint
from hornwork.training import devices, inference

# Relative to the largest output. A GPU's default matrix products keep only ten bits.
_TOLERANCE = 5e-3


def strings(name: str, rank: int = 1) -> tf.TensorSpec:
    return tf.TensorSpec((None,) * rank, tf.string, name=name)


def names(values: Sequence[str]) -> Endpoint:
    """An endpoint that takes nothing and gives these names."""
    encoded = [name.encode(errors="surrogateescape") for name in values]
    return Endpoint([], lambda _: tf.constant(encoded, tf.string))


def export(endpoints: Mapping[str, Endpoint], run: Run) -> None:
    with atomic.replacing(run.saved_model) as draft:
        if keras.backend.backend() == "tensorflow":
            _write(endpoints, draft)
        else:
            _write_in_new_process(run, draft)
        difference = _largest_difference(endpoints, draft)
        if not difference <= _TOLERANCE:
            raise UserError(
                f"The SavedModel differs from the Keras model by {difference:.2g}, so it was not "
                f"kept. {run.model} is intact."
            )
    say(f"The SavedModel matches the Keras model within {difference:.1e}.")


def _write(endpoints: Mapping[str, Endpoint], path: Path) -> None:
    archive = keras.export.ExportArchive()
    for name, endpoint in endpoints.items():
        for resource in endpoint.resources:
            archive.track(resource)
        archive.add_endpoint(name, _in_graph(endpoint), list(endpoint.signature))
    try:
        archive.write_out(str(path), verbose=False)
    except tf.errors.ResourceExhaustedError:  # TensorFlow's name for a full disk.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None


def _in_graph(endpoint: Endpoint) -> Callable[..., Any]:
    def call(layer: keras.Layer, x: Any, method: Callable | None = None) -> Any:
        return method(layer, x) if method else layer(x, training=False)

    return lambda *request: endpoint.function(call, *request)


def _write_in_new_process(run: Run, path: Path) -> None:
    """Export from JAX or torch fails on free sizes, and a process has one backend for good."""
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(run.path), str(path)],
        env={**os.environ, "KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    if process.returncode == errno.ENOSPC:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if process.returncode:
        raise RuntimeError(f"Writing the SavedModel failed:\n{process.stderr}")


def _largest_difference(endpoints: Mapping[str, Endpoint], path: Path) -> float:
    served = tf.saved_model.load(str(path))
    differences = []
    with devices.current().scope():
        for name, endpoint in endpoints.items():
            for probe in endpoint.probes:
                answer = getattr(served, name)(*probe)
                if endpoint.is_compared:
                    results = endpoint.function(inference.call, *probe), answer
                    parts = zip(*map(tf.nest.flatten, results), strict=True)
                    differences += [_difference(endpoint, *pair) for pair in parts]
    return float(np.max(differences))


def _difference(endpoint: Endpoint, expected: Any, actual: Any) -> float:
    if actual.dtype == tf.string:  # A near tie may swap two names, but not their scores.
        return 0.0
    expected, actual = (np.asarray(x, np.float32)[endpoint.steady] for x in (expected, actual))
    error = np.maximum(np.abs(actual - expected).max() - endpoint.rounding, 0)
    return error / max(np.abs(expected).max(), 1e-12)


if __name__ == "__main__":
    from hornwork.commands import load

    task, _, facts = Run(sys.argv[1]).read()
    try:
        _write(task.serving(load(sys.argv[1]), facts), Path(sys.argv[2]))
    except OSError as error:
        if error.errno == errno.ENOSPC:
            sys.exit(errno.ENOSPC)
        raise

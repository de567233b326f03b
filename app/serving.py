"""The SavedModel: written under the TensorFlow backend, then checked against the Keras model."""

import errno
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork import atomic
from hornwork.console import say
from hornwork.errors import UserError
from hornwork.runs import Run
from hornwork.tasks.base import Serving

# Relative to the largest output. A GPU's default matrix products keep only ten bits.
_TOLERANCE = 5e-3


def export(model: keras.Model, serving: Serving, run: Run) -> None:
    with atomic.replacing(run.saved_model) as draft:
        if keras.backend.backend() == "tensorflow":
            _write(model, serving, draft)
        else:
            _write_in_new_process(run, draft)
        difference = _largest_difference(model, serving, draft)
        if not difference <= _TOLERANCE:
            raise UserError(
                f"The SavedModel differs from the Keras model by {difference:.2g}, so it was not "
                f"kept. {run.model} is intact."
            )
    say(f"The SavedModel matches the Keras model within {difference:.1e}.")


def _write(model: keras.Model, serving: Serving, path: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.add_endpoint(
        "serve",
        lambda request: serving.finish(model(serving.prepare(request), training=False)),
        [serving.request],
    )
    for name, value in serving.constants.items():
        archive.add_endpoint(name, _constant(value), [])
    try:
        archive.write_out(str(path), verbose=False)
    except tf.errors.ResourceExhaustedError:  # TensorFlow's name for a full disk.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: tf.constant(value)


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


def _largest_difference(model: keras.Model, serving: Serving, path: Path) -> float:
    served = tf.saved_model.load(str(path))
    differences = []
    for probe in serving.probes:
        outputs = model.predict_on_batch(np.asarray(serving.prepare(probe)))
        expected = np.asarray(serving.finish(outputs))
        error = np.abs(served.serve(probe).numpy() - expected).max()
        differences.append(error / max(np.abs(expected).max(), 1e-12))
    return float(np.max(differences))


if __name__ == "__main__":
    from hornwork.commands import load

    task, _, facts = Run(sys.argv[1]).read()
    try:
        _write(load(sys.argv[1]), task.serving(facts), Path(sys.argv[2]))
    except OSError as error:
        if error.errno == errno.ENOSPC:
            sys.exit(errno.ENOSPC)
        raise

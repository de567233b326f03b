"""Imports Keras for the command, on the chosen backend and without start-up logs."""

import contextlib
import gc
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator

from hornwork.core.errors import UserError


def start(backend: str) -> None:
    """Import the frameworks. An empty `backend` leaves the choice to Keras' own settings."""
    if backend:
        os.environ["KERAS_BACKEND"] = backend
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow leaves oneDNN off on older CPUs, although its convolutions are faster there too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # TensorFlow's C++ code writes to stderr before it reads its log level.
    with silenced(), _freeze_gc():
        _import_keras()
        leave_gpus_to_the_backend()
        importlib.import_module("tensorflow").config.list_physical_devices()
    for name in ("absl", "tensorflow"):
        logging.getLogger(name).setLevel(logging.ERROR)


def leave_gpus_to_the_backend() -> None:
    """On JAX and torch, hide GPUs from TensorFlow, which only reads data but would fill them."""
    import keras
    import tensorflow as tf

    if keras.backend.backend() == "tensorflow" or not tf.config.get_visible_devices("GPU"):
        return
    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:
        warnings.warn(
            f"TensorFlow has already taken GPU memory that {keras.backend.backend()} may need. "
            "Call `tf.config.set_visible_devices([], 'GPU')` before TensorFlow's first operation.",
            RuntimeWarning,
            stacklevel=1,
        )


@contextlib.contextmanager
def _freeze_gc() -> Iterator[None]:
    """Exempt the frameworks' objects from garbage collection, since they live until exit."""
    if "keras" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _import_keras() -> None:
    try:
        importlib.import_module("keras")
        importlib.import_module("hornwork.ops.backends")
    except (ImportError, ValueError) as error:
        missing = (getattr(error, "name", None) or "").partition(".")[0]
        if missing in ("jax", "torch"):
            raise UserError(
                f"The {missing} backend is not installed. Install Hornwork with its extra: "
                f"pip install '.[{missing}]'"
            ) from None
        raise UserError(
            f"Keras cannot start ({error}). Check --backend and KERAS_BACKEND."
        ) from None


@contextlib.contextmanager
def output_on_stderr() -> Iterator[None]:
    """Redirect stdout to stderr, so that Keras' bars and Gloo's logs do not mix with results."""
    with _redirected(1, 2), contextlib.redirect_stdout(sys.stderr):
        yield


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discard stdout and stderr, including what C++ code writes."""
    with (
        open(os.devnull, "w") as nowhere,  # noqa: PTH123
        _redirected(1, nowhere.fileno()),
        _redirected(2, nowhere.fileno()),
        contextlib.redirect_stdout(nowhere),
    ):
        yield


@contextlib.contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[None]:
    sys.stdout.flush()
    sys.stderr.flush()
    saved = os.dup(descriptor)
    try:
        os.dup2(target, descriptor)
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(saved, descriptor)
        os.close(saved)

"""Writes the SavedModel, and compares its outputs with the Keras model's."""

import contextlib
import errno
import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.errors import UserError
from hornwork.tasks.base import Call, Endpoint
from hornwork.training import devices, inference


def write(endpoints: Mapping[str, Endpoint], path: Path) -> None:
    archive = keras.export.ExportArchive()
    traced: dict[str, Callable] = {}
    for name, endpoint in _with_metadata(endpoints).items():
        for resource in endpoint.resources:
            archive.track(resource)
        function = in_graph(endpoint, traced.get(endpoint.builds_on))
        traced[name] = archive.add_endpoint(name, function, list(endpoint.signature))
    with reporting_a_full_disk():
        archive.write_out(str(path), verbose=False)


@contextlib.contextmanager
def reporting_a_full_disk() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:  # TensorFlow raises this for a full disk.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None


def _with_metadata(endpoints: Mapping[str, Endpoint]) -> Mapping[str, Endpoint]:
    """Add `metadata`, which returns all constants: TensorFlow Serving's REST API needs an input."""
    if not (constants := {name: x for name, x in endpoints.items() if not x.signature}):
        return endpoints

    def metadata(call: Call, _: Any) -> dict[str, Any]:
        return {name: x.function(call) for name, x in constants.items()}

    added = Endpoint([tf.TensorSpec(None, tf.int32, "unused")], metadata)
    return {**endpoints, "metadata": endpoints.get("metadata", added)}


def in_graph(endpoint: Endpoint, base: Callable | None = None) -> Callable[..., Any]:
    def call(layer: keras.Layer, x: Any, method: Callable | None = None) -> Any:
        return method(layer, x) if method else layer(x, training=False)

    def function(*request: Any) -> Any:
        return endpoint.function(base or call, *request)

    # Arguments without names that Python allows, as a custom task may have, stay positional.
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(x.name, kind) for x in endpoint.signature]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


def largest_difference(endpoints: Mapping[str, Endpoint], path: Path) -> float:
    served = tf.saved_model.load(str(path))
    differences = []
    with devices.current().scope():
        for name, endpoint in endpoints.items():
            for probe in endpoint.probes:
                actual = _answer(served, name, probe)
                if endpoint.is_compared and not endpoint.builds_on:
                    results = endpoint.function(inference.call, *probe), actual
                    pairs = zip(*map(tf.nest.flatten, results), strict=True)
                    differences += [_difference(endpoint, *pair) for pair in pairs]
    return float(np.max(differences))


def _answer(served: Any, name: str, probe: tuple) -> Any:
    try:
        return getattr(served, name)(*probe)
    except tf.errors.OpError as error:  # Some operations have a kernel only under XLA.
        cause = " ".join(error.message.split())[-300:]
        raise UserError(
            f"The SavedModel's {name} fails on a probe, so it was not kept. The cause: {cause}"
        ) from None


def _difference(endpoint: Endpoint, expected: Any, actual: Any) -> float:
    if actual.dtype == tf.string:  # A near tie may swap two names, but not their scores.
        return 0.0
    expected, actual = (np.asarray(x, np.float32)[endpoint.steady] for x in (expected, actual))
    return difference(expected, actual, endpoint.rounding)


def difference(expected: np.ndarray, actual: np.ndarray, rounding: float = 0) -> float:
    """Return the largest error beyond `rounding`, relative to the largest expected magnitude."""
    if actual.shape != expected.shape:
        return math.inf
    error = np.maximum(np.abs(actual - expected).max() - rounding, 0)
    return error / max(np.abs(expected).max(), 1e-12)

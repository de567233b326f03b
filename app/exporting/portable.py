"""Writes ONNX and LiteRT models, and compares their outputs with the Keras model's."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.core import extras, frameworks
from hornwork.core.errors import UserError
from hornwork.exporting import saved_model
from hornwork.ops import settings
from hornwork.tasks.base import Call, Endpoint, ExportSpec
from hornwork.training import devices, inference

_OPSET, _BATCH_SIZES = 18, (1, 3)
_MODULES = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert.interpreter",)}


def require(format: str) -> list[Any]:
    """Import and return the format's libraries. The last one is its runtime."""
    return [extras.require(name, format, f"--format={format}") for name in _MODULES[format]]


@contextlib.contextmanager
def _as_user_error(format: str) -> Iterator[None]:
    try:
        with frameworks.silenced():
            yield
    except (OSError, UserError):
        raise
    except Exception as error:  # The converters and runtimes raise errors of many classes.
        raise UserError(
            f"This run cannot be exported as {format}, so nothing was written. Use "
            f"--format=saved_model instead. The cause: {' '.join(str(error).split())[:300]}"
        ) from None


def write(format: str, spec: ExportSpec, path: Path) -> None:
    def serve(call: Call, pixels: Any) -> dict[str, Any]:
        return {spec.output: spec.function(call, pixels)}

    endpoint = Endpoint([tf.TensorSpec((None, *spec.size, 3), tf.float32, "pixels")], serve)
    # The loops of the tiled kernels do not convert.
    with _as_user_error(format), settings.always_dense():
        path.write_bytes(_as_onnx(endpoint) if format == "onnx" else _as_litert(endpoint))


def _as_onnx(endpoint: Endpoint) -> bytes:
    function = tf.function(saved_model.in_graph(endpoint))
    model, _ = require("onnx")[0].convert.from_function(
        function, endpoint.signature, _OPSET, custom_op_handlers={"Erfc": (_convert_erfc, [])}
    )
    return model.SerializeToString()


def _convert_erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Write the erfc in TensorFlow's GELU as 1 − erf, since ONNX lacks it."""
    one = graph.make_const(f"{name}/one", np.float32(1)).output[0]
    erf = graph.make_node("Erf", node.input[:1]).output[0]
    node.type = "Sub"
    graph.replace_inputs(node, [one, erf])


def _as_litert(endpoint: Endpoint) -> bytes:
    # The converter freezes Keras' weights only when it reads them from a SavedModel.
    with tempfile.TemporaryDirectory() as folder:
        saved_model.write({"serve": endpoint}, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, ["serving_default"])
        return converter.convert()


def _open(format: str, path: Path, output: str) -> Callable[[np.ndarray], np.ndarray]:
    runtime, content = require(format)[-1], path.read_bytes()
    if format == "onnx":
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        return lambda pixels: session.run([output], {"pixels": pixels})[0]
    runner = runtime.Interpreter(model_content=content).get_signature_runner()
    return lambda pixels: runner(pixels=pixels)[output]


def largest_difference(format: str, spec: ExportSpec, path: Path) -> float:
    rng = np.random.default_rng(0)
    probes = [rng.uniform(0, 255, (n, *spec.size, 3)).astype("float32") for n in _BATCH_SIZES]
    probes[-1][0] = np.linspace(0, 255, spec.size[1])[:, None]  # A ramp, as noise is uniform.
    with _as_user_error(format):
        actual = list(map(_open(format, path, spec.output), probes))
    with devices.current().scope():
        expected = [np.asarray(spec.function(inference.call, x)) for x in probes]
    return float(np.max(list(map(saved_model.difference, expected, actual))))

"""Writes the requests that TensorFlow Serving runs before it takes a model's first real one."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from hornwork.core import run_directory
from hornwork.exporting import saved_model, serving_limits
from hornwork.tasks.base import Endpoint

# The fields that are used of TensorFlow Serving's PredictionLog, whose own package pins TensorFlow.
# A map is stored as repeated entries, and a nested message as bytes.
_SCHEMA = """
name: "prediction_log.proto"
message_type { name: "PredictionLog"
  field { name: "predict_log" number: 6 type_name: "PredictLog" } }
message_type { name: "PredictLog"
  field { name: "request" number: 1 type_name: "PredictRequest" } }
message_type { name: "PredictRequest"
  field { name: "model_spec" number: 1 type_name: "ModelSpec" }
  field { name: "inputs" number: 2 type_name: "Input" label: LABEL_REPEATED } }
message_type { name: "ModelSpec"
  field { name: "signature_name" number: 3 type: TYPE_STRING } }
message_type { name: "Input"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_BYTES } }
"""


def write(endpoints: Mapping[str, Endpoint], path: Path) -> None:
    """Add each function's first probe to the SavedModel at `path`, unless the user put a file."""
    file = path / run_directory.WARM_UP
    if os.path.lexists(file) or file.parent.is_symlink() or file.parent.is_file():
        return
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    log = message_factory.GetMessageClass(pool.FindMessageTypeByName("PredictionLog"))
    file.parent.mkdir(exist_ok=True)
    with saved_model.reporting_a_full_disk(), tf.io.TFRecordWriter(str(file)) as writer:
        for request in _requests(endpoints, path):
            writer.write(log(predict_log={"request": request}).SerializeToString())
    (path / run_directory.WARM_UP_DIGEST).write_bytes(run_directory.digest(file))


def _requests(endpoints: Mapping[str, Endpoint], path: Path) -> Iterator[dict[str, Any]]:
    signatures = serving_limits.read(path).meta_graphs[0].signature_def
    for name, endpoint in endpoints.items():
        signature_name = "serving_default" if name == "serve" else name
        inputs = signatures[signature_name].inputs
        keys = [getattr(x, "name", None) for x in endpoint.signature]
        # A wrong request stops the model from loading, and TensorFlow names unnamed arguments.
        if endpoint.probes and keys and set(keys) == set(inputs):
            yield {
                "model_spec": {"signature_name": signature_name},
                "inputs": [
                    {"key": key, "value": _serialized(x, inputs[key].dtype)}
                    for key, x in zip(keys, endpoint.probes[0], strict=True)
                ],
            }


def _serialized(value: Any, dtype: int) -> bytes:
    array = tf.convert_to_tensor(value, tf.as_dtype(dtype)).numpy()
    return tf.make_tensor_proto(array).SerializeToString()

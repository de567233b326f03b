"""Reads and runs a SavedModel as TensorFlow Serving does, without the exporter's code."""

import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.core.framework import tensor_pb2
from tensorflow.core.protobuf import saved_model_pb2

WARM_UP = "assets.extra/tf_serving_warmup_requests"


def assert_needs_no_xla(path):
    content = (path / "saved_model.pb").read_bytes()
    graph = saved_model_pb2.SavedModel.FromString(content).meta_graphs[0].graph_def
    nodes = [*graph.node, *(x for function in graph.library.function for x in function.node_def)]
    assert not [x.op for x in nodes if x.op.startswith("Xla")]
    assert b"_XlaMustCompile" not in content


def fields(message, number):
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [x.data for x in found if x.field_number == number]


def warm_up_requests(path):
    """The inputs by signature. The numbers are those of TensorFlow Serving's .proto files."""
    requests = {}
    for record in tf.data.TFRecordDataset(str(path / WARM_UP)).as_numpy_iterator():
        (request,) = fields(*fields(record, 6), 1)
        (signature,) = fields(*fields(request, 1), 3)
        requests[signature.decode()] = {
            fields(x, 1)[0].decode(): tensor_pb2.TensorProto.FromString(*fields(x, 2))
            for x in fields(request, 2)
        }
    return requests


def answers(path, requests):
    """Run each signature's request in a session, and return the outputs by signature."""
    results = {}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def
        for name, request in requests.items():
            inputs, outputs = signatures[name].inputs, signatures[name].outputs
            assert {k: x.dtype for k, x in request.items()} == {k: inputs[k].dtype for k in inputs}
            feed = {inputs[key].name: tf.make_ndarray(x) for key, x in request.items()}
            results[name] = session.run({key: x.name for key, x in outputs.items()}, feed)
    return results

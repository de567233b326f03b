"""Fits a SavedModel to TensorFlow Serving's defaults: no XLA, and only the REST API's types."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from hornwork.core.errors import UserError

_XLA_UPDATE, _MUST_COMPILE = "XlaDynamicUpdateSlice", "_XlaMustCompile"
_REST_TYPES = (
    *(tf.string, tf.bool, tf.float32, tf.float64),
    *(tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint32, tf.uint64),
)


def read(path: Path) -> Any:
    return saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes())


def remove_xla(path: Path) -> None:
    """Rewrite what Keras leaves to XLA: `ops.slice_update` and grouped convolutions."""
    saved = read(path)
    (graph,) = saved.meta_graphs
    if not _xla_uses(graph):
        return
    _replace_slice_updates(graph)
    # These functions keep their `_noinline`. That stops TensorFlow from fusing a grouped
    # convolution with its bias, for which it has no CPU kernel.
    for part in _functions_and_nodes(graph):
        part.attr.pop(_MUST_COMPILE, None)
    for node in graph.object_graph_def.nodes:
        if (kind := node.WhichOneof("kind")) in ("function", "bare_concrete_function"):
            getattr(node, kind).function_spec.ClearField("jit_compile")
    (path / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))
    # The fingerprint is optional and now wrong, and TensorFlow has no public way to renew it.
    (path / "fingerprint.pb").unlink(missing_ok=True)


def check(path: Path) -> None:
    """Refuse an export that would load in TensorFlow Serving and then fail on a request."""
    (graph,) = read(path).meta_graphs
    if uses := _xla_uses(graph):
        raise UserError(
            f"The SavedModel needs XLA for {', '.join(sorted(uses))}, so it was not kept. "
            "TensorFlow Serving runs without XLA. Use other operations in the model."
        )
    for function, signature in sorted(graph.signature_def.items()):
        for name, tensor in signature.inputs.items():
            if (dtype := tf.as_dtype(tensor.dtype)) not in _REST_TYPES:
                raise UserError(
                    f"The SavedModel's {function} takes {name} as {dtype.name}, so it was not "
                    "kept. TensorFlow Serving's REST API can send only "
                    f"{', '.join(x.name for x in _REST_TYPES)}."
                )


def _nodes(graph: Any) -> Iterator[Any]:
    yield from graph.graph_def.node
    for function in graph.graph_def.library.function:
        yield from function.node_def


def _functions_and_nodes(graph: Any) -> list[Any]:
    return [*graph.graph_def.library.function, *_nodes(graph)]


def _xla_uses(graph: Any) -> set[str]:
    uses = {x.op for x in _nodes(graph) if x.op.startswith("Xla")}
    marks = (x.attr.get(_MUST_COMPILE) for x in _functions_and_nodes(graph))
    return uses | {"a compiled function" for x in marks if x is not None and x.b}


def _replace_slice_updates(graph: Any) -> None:
    """Turn each slice update into a call of `_update_slice`, whose arguments are the same."""
    functions = graph.graph_def.library.function

    @functools.cache
    def add_function(*types: int) -> str:
        specs = [tf.TensorSpec(None, tf.as_dtype(x)) for x in types]
        traced = tf.function(_update_slice, autograph=False).get_concrete_function(*specs)
        functions.append(traced.function_def)
        return traced.function_def.signature.name

    for node in [x for x in _nodes(graph) if x.op == _XLA_UPDATE]:
        values, indices = node.attr["T"].type, node.attr["Tindices"].type
        del node.attr["T"], node.attr["Tindices"]
        node.op = "PartitionedCall"
        node.attr["f"].func.name = add_function(values, values, indices)
        node.attr["Tin"].list.type[:] = [values, values, indices]
        node.attr["Tout"].list.type[:] = [values]
    listed = graph.meta_info_def.stripped_op_list.op
    for definition in [x for x in listed if x.name == _XLA_UPDATE]:
        listed.remove(definition)


def _update_slice(whole: tf.Tensor, update: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """As in XLA, a slice that would cross an edge moves back inside."""
    size = tf.shape(update, start.dtype)
    begin = tf.maximum(tf.minimum(start, tf.shape(whole, start.dtype) - size), 0)
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=whole, begin=begin, end=begin + size, strides=tf.ones_like(begin), value=update
    )

"""Helpers that hide the backend from the tests. The device check uses them without pytest."""

import os
import re
import socket
import subprocess
import sys
import unittest
from pathlib import Path

import keras
import numpy as np
from keras import ops

BACKEND = keras.backend.backend()
HALVES = ["mixed_float16", "mixed_bfloat16"]
# Outside the kernels the backends share their code, so those that compile test one half each.
TESTED_HALVES = {"tensorflow": HALVES[:1], "jax": HALVES[1:], "torch": HALVES}[BACKEND]
TESTS = Path(__file__).parent
NEWEST_KERAS = TESTS.parent / "build/newest-keras"


def references(family):
    """The names of a family's reference vectors."""
    names = sorted(path.stem for path in (TESTS / "reference" / family).glob("*.npz"))
    assert names
    return names


def reference(family, name):
    with np.load(TESTS / "reference" / family / f"{name}.npz") as file:
        return {key: x.item() if x.ndim == 0 else narrow(x) for key, x in file.items()}


def narrow(x):
    return x.astype({"f": "float32", "i": "int32"}.get(x.dtype.kind, x.dtype))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def integers(high, *shape):
    return np.random.default_rng([high, *shape]).integers(high, size=shape, dtype="int32")


def numpy(nest):
    def convert(x):
        return np.asarray(ops.convert_to_numpy(x) if ops.is_tensor(x) else x, "float32")

    return keras.tree.map_structure(convert, nest)


def symbolic(nest):
    return keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype.name), nest)


def tensors(nest):
    return keras.tree.map_structure(ops.convert_to_tensor, nest)


def assert_close(actual, expected, tolerance=2e-5):
    """Equal within `tolerance` of the largest expected magnitude, or of 1 if that is more."""
    if not isinstance(actual, list | tuple | dict):
        actual, expected = (
            [actual],
            [expected if ops.is_tensor(expected) else np.array(expected)],
        )
    for a, e in zip(
        keras.tree.flatten(numpy(actual)), keras.tree.flatten(numpy(expected)), strict=True
    ):
        assert a.shape == e.shape
        limit = tolerance * max(np.abs(e).max(initial=0), 1)
        np.testing.assert_allclose(a, e, rtol=0, atol=limit, equal_nan=False)


def differentiate(function, arguments, cotangent=1.0):
    """Return `function(*arguments)` and the gradients of its sum against `cotangent`."""

    def total(*arguments):
        output = function(*arguments)
        return ops.sum(ops.cast(output, "float32") * ops.cast(cotangent, "float32")), output

    arguments = tensors(list(arguments))
    if BACKEND == "jax":
        import jax

        gradient = jax.grad(total, range(len(arguments)), has_aux=True)
        gradients, output = jax.jit(gradient)(*arguments)
    elif BACKEND == "torch":
        import torch

        arguments = [x.detach().requires_grad_() for x in arguments]
        value, output = total(*arguments)
        gradients = torch.autograd.grad(value, arguments, materialize_grads=True)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(arguments)
            value, output = total(*arguments)
        gradients = tape.gradient(value, arguments, unconnected_gradients="zero")
        gradients = [tf.convert_to_tensor(x) for x in gradients]
    return numpy(output), numpy(list(gradients))


def call_with(layer, weights, *arguments, **options):
    """Call a layer with other weights. Keras' `stateless_call` would skip the autocast."""
    with keras.StatelessScope(list(zip(layer.trainable_variables, weights, strict=True))):
        return layer(*arguments, **options)


def differentiate_layer(layer, inputs, cotangent=1.0, **options):
    """Return a layer's output, and gradients by the names of its weights and float inputs."""
    if not layer.built:
        layer(**symbolic(inputs))
    floats = {name: x for name, x in inputs.items() if x.dtype.kind == "f"}
    weights = {x.path.partition("/")[2] or x.name: x.numpy() for x in layer.trainable_variables}
    assert len(weights) == len(layer.trainable_variables)

    def call(*values):
        given = {**tensors(inputs), **dict(zip(floats, values, strict=False))}
        return call_with(layer, values[len(floats) :], **given, **options)

    output, gradients = differentiate(call, [*floats.values(), *weights.values()], cotangent)
    return output, dict(zip([*floats, *weights], gradients, strict=True))


def assign(layer, values):
    for weight in layer.weights:
        weight.assign(values[weight.name])


def randomize(layer):
    """Layers that start as the identity would hide most faults."""
    for seed, weight in enumerate(layer.trainable_weights):
        weight.assign(0.4 * normal(*weight.shape, seed=seed))
    return layer


def code_blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def environment(backend=BACKEND, newest_keras=False):
    """That of a new process which can import the tests."""
    paths = [TESTS.parent, *([NEWEST_KERAS] if newest_keras else [])]
    variables = {**os.environ, "KERAS_BACKEND": backend, "GLOO_SOCKET_IFNAME": "lo"}
    variables.pop("TF_CPP_MIN_LOG_LEVEL", None)
    return {**variables, "PYTHONPATH": os.pathsep.join(map(str, paths))}


def python(*arguments, backend=BACKEND, newest_keras=False, check=True, **options):
    command, env = [sys.executable, *map(str, arguments)], environment(backend, newest_keras)
    result = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stderr[-3000:]
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(processes, *arguments):
    if not NEWEST_KERAS.exists():
        raise unittest.SkipTest("`make install` installs the newest Keras for this")
    launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={processes}"]
    address = ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    return python(*launcher, *address, *arguments, backend="torch", newest_keras=True, timeout=600)


def compiled(function):
    """`function` from arrays to arrays; traced where that is quicker than running op by op."""
    if BACKEND == "jax":
        import jax

        traced = jax.jit(lambda *arguments: function(*arguments))
    else:
        traced = function
    return lambda *arguments: keras.tree.map_structure(
        ops.convert_to_numpy, traced(*tensors(arguments))
    )

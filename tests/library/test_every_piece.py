"""The properties that every public layer and loss has."""

import functools
import importlib.util
import inspect
import json
import re

import keras
import numpy as np
import pytest
from keras import ops

from hornwork import layers, losses
from hornwork.ops.backends import native
from hornwork.ops.kernels import sizes
from tests.library.cases import CASES, PENALTIES, output_and_gradients
from tests.support import (
    BACKEND,
    HALVES,
    TESTED_HALVES,
    assert_close,
    differentiate,
    normal,
    numpy,
    python,
    symbolic,
    tensors,
)

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
# Compiling takes most of these tests' time. So torch, which compiles nothing, runs every case. The
# other backends run each class's last case, and every case of a kernel, whose code differs on them.
_LAST = {case.cls: case.name for case in CASES}
COMPILED = [x for x in CASES if BACKEND == "torch" or x.has_tiles or _LAST[x.cls] == x.name]
compiled_case = pytest.mark.parametrize("case", COMPILED, ids=lambda case: case.name)
every_layer = pytest.mark.parametrize(
    "case", [case for case in COMPILED if not case.is_loss], ids=lambda case: case.name
)
_COMPUTED = {}
FLOAT32_LAYERS = (
    layers.CosineClassifier,
    layers.CrossBatchMemory,
    layers.HeatmapDecoder,
    layers.LinearSoftmaxHead,
    layers.MarginSoftmaxHead,
)


@pytest.fixture(autouse=True)
def tiled(use_path):
    use_path("tiled")


@pytest.fixture
def tiled_in_float32(case, tiled):
    """Two tests compare with this, and compiling it is slow."""
    if case.name not in _COMPUTED:
        _COMPUTED[case.name] = output_and_gradients(case, case.create())
    return _COMPUTED[case.name]


def test_every_public_name_has_a_case():
    public = {getattr(module, name) for module in (layers, losses) for name in module.__all__}
    assert public - PENALTIES == {case.cls for case in CASES} | {
        case.function for case in CASES
    } - {None}


@pytest.mark.parametrize("cls", dict.fromkeys(case.cls for case in CASES))
def test_cases_vary_every_argument(cls):
    cases = [case for case in CASES if case.cls is cls]
    for name, parameter in inspect.signature(cls.__init__).parameters.items():
        if name not in ("self", "kwargs", "name", "reduction", "dtype", "data_format"):
            given = [{**case.parts(), **case.options} for case in cases]
            assert any(x.get(name, parameter.default) != parameter.default for x in given), name
            assert name == "seed" or any(name in case.bad for case in cases), name


@every_case
def test_bad_arguments_are_named_with_their_values(case):
    for name, value in case.bad.items():
        with pytest.raises(ValueError, match=re.escape(f"{name}={value!r}")):
            case.construct(**{name: value})


@every_case
def test_config_round_trip(case):
    piece = case.construct(name="piece")
    stored = json.loads(json.dumps(keras.saving.serialize_keras_object(piece)))
    assert stored["registered_name"] == f"hornwork>{case.cls.__name__}"
    config = json.loads(json.dumps(keras.saving.deserialize_keras_object(stored).get_config()))
    assert config == json.loads(json.dumps(piece.get_config()))
    assert {name: config[name] for name in case.options} == case.options


@pytest.fixture
def choices(monkeypatch):
    """Each choice that a kernel makes between its two paths. True is the dense one."""

    def noting(choose):
        return lambda *arguments: made.append(choose(*arguments)) or made[-1]

    made = []
    for name in ("few_pairs", "few_classes"):
        monkeypatch.setattr(sizes, name, noting(getattr(sizes, name)))
    return made


@pytest.mark.parametrize("case", [x for x in CASES if x.has_tiles], ids=lambda case: case.name)
def test_tiled_equals_dense(case, use_path, choices):
    results = []
    for path in ("tiled", "dense"):
        use_path(path)
        piece = case.create()
        choices.clear()
        results.append(output_and_gradients(case, piece))
        assert set(choices) == {path == "dense"}
    assert_close(*results)


@every_layer
def test_symbolic_equals_eager_at_free_sizes(case, choices):
    layer = case.create()
    model = case.model(layer)
    for size in [(2, 5), (1, 8)]:
        eager = layer(**tensors(case.inputs(*size)))
        assert_close(model.predict_on_batch(case.inputs(*size)), eager)
        assert model.output.dtype == keras.backend.standardize_dtype(eager.dtype)
        assert all(a in (None, b) for a, b in zip(model.output.shape, eager.shape, strict=True))
    assert bool(choices) == case.has_tiles  # So that the test above misses none.


def squared_errors(y_true, y_pred):
    """Keras' own would average over the last axis, which a head's mask has too."""
    return ops.square(y_pred - y_true)


# torch.compile needs minutes for Keras' whole step. So it gets that for one case, and for the
# others the piece alone.
TRACED_WHOLE = "CosineClassifier"


@pytest.fixture
def traced(case, monkeypatch):
    """A function that makes a piece ready for a compiled `fit`. On torch, no C++ is built."""
    if BACKEND != "torch":
        yield lambda piece: piece
        return
    import torch

    def run_eagerly(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    def prepare(piece):
        if case.is_loss:
            loss = trace(piece.__call__)
            return lambda y_true, y_pred: ops.reshape(loss(y_true, y_pred), (1,))
        if case.name != TRACED_WHOLE:
            piece.call = trace(piece.call)
        return piece

    graphs, trace = [], functools.partial(torch.compile, backend=run_eagerly)
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", trace if case.name == TRACED_WHOLE else lambda step: step)
    yield prepare
    assert graphs or case.name == "GradientHook"  # It is only a gradient, which is not traced.


@compiled_case
@pytest.mark.slow
def test_compiled_fit_equals_eager_fit(case, traced):
    inputs, results = case.model_inputs(3, 7), []
    for mode in ({"run_eagerly": True, "jit_compile": False}, {"jit_compile": True}):
        keras.utils.set_random_seed(0)
        piece = case.create()
        model = case.model(piece)
        before = model.get_weights()
        target = (
            case.inputs(3, 7)["y_true"] if case.is_loss else normal(*model(inputs).shape, seed=9)
        )
        piece = traced(piece) if mode["jit_compile"] else piece
        model.compile(keras.optimizers.SGD(0.1), piece if case.is_loss else squared_errors, **mode)
        assert model.jit_compile == mode["jit_compile"]
        loss = model.fit(inputs, target, shuffle=False, verbose=0).history["loss"][0]
        moved = any(np.any(a != b) for a, b in zip(before, model.get_weights(), strict=True))
        assert moved
        results.append([loss, model.get_weights()])
    assert all(np.isfinite(x).all() for x in keras.tree.flatten(results))
    if not case.is_random:
        assert_close(*results, tolerance=1e-4)


@pytest.mark.parametrize(
    ("case", "policy"),
    [(x, policy) for x in COMPILED for policy in (HALVES if x.has_tiles else TESTED_HALVES)],
    ids=lambda x: getattr(x, "name", x),
)
def test_mixed_precision_stays_close(case, tiled_in_float32, policy):
    keras.config.set_dtype_policy(policy)
    piece, tolerance = case.create(), 0.01 if policy == "mixed_float16" else 0.08
    assert_close(output_and_gradients(case, piece), tiled_in_float32, tolerance)
    if case.is_loss:
        assert piece.dtype == "float32"
    else:
        assert all(weight.dtype == "float32" for weight in piece.trainable_weights)
        output = piece(**tensors(case.inputs(2, 5)))
        declared = piece(**symbolic(case.inputs(2, 5)))
        assert declared.dtype == keras.backend.standardize_dtype(output.dtype)


only_torch = pytest.mark.skipif(BACKEND != "torch", reason="it is about loops written in torch")


@only_torch
@every_case
def test_autocast_lowers_no_loss_and_spoils_no_gradient(case, tiled_in_float32):
    import torch

    piece, lowered = case.create(), torch.autocast("cpu", torch.bfloat16)
    if not case.is_loss:
        piece.call = lowered(piece.call)
    found = output_and_gradients(case, lowered(piece) if case.is_loss else piece)
    is_float32 = case.is_loss or case.cls in FLOAT32_LAYERS
    assert_close(found, tiled_in_float32, 2e-5 if is_float32 else 0.08)


@only_torch
@pytest.mark.parametrize("case", [x for x in CASES if x.has_tiles], ids=lambda case: case.name)
def test_second_derivatives_of_the_tiles_equal_the_dense_ones(case, use_path):
    (name, first), *others = tensors(case.inputs(3, 7)).items()
    results = []
    for path in ("tiled", "dense"):
        use_path(path)
        layer = case.create()

        def squared_slope(x, layer=layer):
            return native.input_gradient(lambda x: layer(**{name: x}, **dict(others)), x) ** 2

        results.append(differentiate(squared_slope, [first]))
    assert_close(*results, tolerance=1e-4)


def behaviour(case, model):
    """What must survive saving: a result and the piece's config."""
    inputs = case.inputs(2, 5)
    piece = model.loss if case.is_loss else model.layers[-1]
    result = (
        piece(inputs["y_true"], inputs["y_pred"])
        if case.is_loss
        else model.predict_on_batch(inputs)
    )
    return numpy(result).tolist(), json.loads(json.dumps(piece.get_config()))


SAVED = [case for case in CASES if _LAST[case.cls] == case.name]
LOAD_ALL = """
import json, sys, keras
from tests.library.test_every_piece import SAVED, behaviour
models = [keras.saving.load_model(f"{sys.argv[1]}/{case.name}.keras") for case in SAVED]
print(json.dumps([behaviour(*pair) for pair in zip(SAVED, models)]))
"""


@pytest.mark.slow
def test_saved_on_one_backend_and_loaded_on_another(tmp_path):
    other = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[BACKEND]
    if importlib.util.find_spec(other) is None:
        pytest.skip(f"{other} is not installed")
    expected = []
    for case in SAVED:
        model = case.model(case.create())
        model.save(tmp_path / f"{case.name}.keras")
        expected.append(behaviour(case, model))
    loaded = json.loads(python("-c", LOAD_ALL, tmp_path, backend=other).stdout)
    for (result, config), (expected_result, expected_config) in zip(loaded, expected, strict=True):
        assert config == expected_config
        assert_close(np.array(result), expected_result)


@compiled_case
@pytest.mark.skipif(BACKEND != "tensorflow", reason="models are exported under TensorFlow")
def test_saved_model_serves_free_sizes(case, tmp_path):
    import tensorflow as tf

    piece = case.create()
    small, large = case.inputs(1, 3), case.inputs(2, 17)
    signature = {
        name: tf.TensorSpec(
            tf.TensorShape(x.shape).most_specific_compatible_shape(large[name].shape), x.dtype, name
        )
        for name, x in small.items()
    }
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serve", lambda inputs: piece(**inputs), [signature])
    archive.write_out(str(tmp_path), verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    for inputs in (small, large):
        assert_close(served.serve(inputs), piece(**tensors(inputs)))
        np.testing.assert_array_equal(served.serve(inputs), served.serve(inputs))

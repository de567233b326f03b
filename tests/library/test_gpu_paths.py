"""What only a GPU would choose, chosen on the CPU."""

import contextlib
import functools
import re
from unittest import mock

import keras
import numpy as np
import pytest
from keras import ops

import hornwork
from hornwork import layers, models
from hornwork.ops import settings
from hornwork.ops.backends import native
from hornwork.ops.kernels import attention as paths
from hornwork.ops.kernels import cross_entropy, fused, sizes
from hornwork.ops.kernels.attention import Attention, attend
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.kernels.pairs import ByKey
from tests.library.cases import CASES, output_and_gradients
from tests.support import (
    BACKEND,
    assert_close,
    call_with,
    differentiate,
    differentiate_layer,
    integers,
    normal,
    randomize,
    symbolic,
    tensors,
)

on_torch = pytest.mark.skipif(BACKEND != "torch", reason="for torch")
on_jax = pytest.mark.skipif(BACKEND != "jax", reason="for JAX")
on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="for TensorFlow")
HALVES = ["float16", "bfloat16"]


@pytest.fixture(autouse=True)
def own_settings():
    with settings.restoring():
        yield


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(native, "on_gpu", lambda: True)
    monkeypatch.setattr(fused, "faults", {})


def test_tiles_on_a_gpu_are_few_and_fit_the_budget(gpu):
    for megabytes, budget in [(None, 512e6), (64, 64e6)]:
        hornwork.ops.set_tile_budget(megabytes)
        queries, keys = sizes.attention_tile(4, 8, 32_768, by_distance=True)
        assert 0.9 * budget < 4 * 8 * queries * keys * 16 <= budget
        assert 0.9 * budget < sizes.rows_in_tile(512, on_cpu=1) * 512 * 16 <= budget
        assert sizes.head_tile(8) == 8
    with pytest.raises(ValueError, match="megabytes=0"):
        hornwork.ops.set_tile_budget(0)


@pytest.mark.parametrize(
    ("name", "megabytes"),
    [
        ("MarginSoftmaxHead-all_classes", 0.0002),
        ("RelativeAttention-sinusoid", 0.0015),
        ("AdaptiveSoftmax", 0.0003),
    ],
)
def test_a_budget_changes_no_result(name, megabytes, use_path, monkeypatch):
    (case,) = (x for x in CASES if x.name == name)
    expected, layer = output_and_gradients(case, case.create()), case.create()
    use_path("tiled")
    monkeypatch.setattr(sizes, "_FEWEST_ROWS", 2)
    hornwork.ops.set_tile_budget(megabytes)
    if BACKEND != "tensorflow":
        assert_close(output_and_gradients(case, layer), expected)
        return
    import tensorflow as tf

    # As on one GPU: under XLA, with tiles that depend on a batch size that tracing leaves free.
    def step(inputs):
        with tf.GradientTape() as tape:
            tape.watch(x := inputs[first])
            output = layer(**inputs)
        return output, tape.gradient(output, x, normal(*expected[0].shape, seed=9))

    inputs = case.inputs(3, 7)
    first = next(iter(inputs))
    free = {k: tf.TensorSpec((None, *x.shape[1:]), x.dtype) for k, x in inputs.items()}
    compiled = tf.function(step, [free], jit_compile=True, autograph=False)
    output, gradient = compiled(inputs)
    assert_close([output, tf.convert_to_tensor(gradient)], [expected[0], expected[1][first]])


def calls_of(monkeypatch, module, name):
    spy = mock.Mock(wraps=getattr(module, name))
    monkeypatch.setattr(module, name, spy)
    return spy.call_args_list


def in_xla(function):
    """TensorFlow takes a GPU's forms of the kernels only under XLA."""
    if BACKEND != "tensorflow":
        return function
    import tensorflow as tf

    return tf.function(function, jit_compile=True, autograph=False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": False, "window": 4, "positions": "alibi"},
        {"window": 3, "positions": "learned", "max_distance": 4},
        {"dropout": 0.3, "seed": 1},
    ],
)
def test_strips_equal_the_dense_path(options, precision, request, monkeypatch):
    if BACKEND == "tensorflow" and precision == "mixed_bfloat16":
        pytest.skip("on a CPU, TensorFlow's XLA lacks some of these products in bfloat16")
    mask = normal(2, 21, 26) > -1
    mask[0, 3] = False
    x, memory = normal(2, 21, 6), tensors(normal(2, 5, 6))

    def run():
        layer = layers.RelativeAttention(2, 3, **options)
        layer.build(x.shape)
        weights = [w.numpy() for w in randomize(layer).weights]

        def call(x, *weights):
            given = {"memory": memory, "attention_mask": tensors(mask), "training": True}
            return call_with(layer, weights, x, **given)

        # XLA draws other random numbers than TensorFlow's own operations.
        return differentiate(in_xla(call), [x, *weights], normal(2, 21, 6, seed=1))

    expected = run()
    for fixture in ("gpu", "fused_at_any_size"):
        request.getfixturevalue(fixture)
    hornwork.ops.set_fused_attention(False)
    hornwork.ops.set_tile_budget(0.022)
    calls = calls_of(monkeypatch, paths, "attend_in_strips")
    assert_close(run(), expected, {"float32": 2e-5, "mixed_float16": 0.005}.get(precision, 0.04))
    assert calls[0].args[1].count > 2


@on_torch
def test_strips_have_the_second_derivative_of_the_dense_path(request):
    layer, inputs = layer_and_inputs("relation")
    others = tensors({name: x for name, x in inputs.items() if name != "x"})

    def squared_slope(x):
        return native.input_gradient(lambda x: layer(x, **others) ** 2, x) ** 2

    expected = differentiate(squared_slope, [inputs["x"]])
    request.getfixturevalue("fused_at_any_size")
    hornwork.ops.set_tile_budget(0.02)
    calls = calls_of(request.getfixturevalue("monkeypatch"), paths, "attend_in_strips")
    assert_close(differentiate(squared_slope, [inputs["x"]]), expected, 1e-4)
    assert calls


@pytest.mark.parametrize("is_compiled", [False, True] if BACKEND == "tensorflow" else [False])
@pytest.mark.parametrize("is_tied", [False, True])
def test_class_tiles_match_the_peer_in_keras(is_tied, is_compiled, gpu, use_path, monkeypatch):
    use_path("tiled")
    monkeypatch.setattr(sizes, "_FEWEST_ROWS", 2)
    hornwork.ops.set_tile_budget(0.0004)  # 23 classes in tiles of 5, of which the last overlaps.
    x, kernel, bias = 30 * normal(7, 6), normal(23, 6) if is_tied else normal(6, 23), normal(23)
    labels, is_wanted = np.int32([0, 22, 18, 19, 20, 4, 5]), np.arange(7) != 5

    def plain(x, kernel, bias):
        logits = ops.matmul(x, ops.transpose(kernel) if is_tied else kernel) + bias
        targets = np.eye(23, dtype="float32")[labels]
        losses = keras.losses.categorical_crossentropy(targets, logits, True, label_smoothing=0.2)
        return ops.where(is_wanted, losses, 0.0)

    def tiled(x, kernel, bias):
        linear = Linear(kernel, bias, is_tied)
        return cross_entropy.linear_cross_entropy(x, linear, *tensors([labels, is_wanted]), 0.2)

    calls = calls_of(monkeypatch, cross_entropy, "logit_sums")
    actual = differentiate(in_xla(tiled) if is_compiled else tiled, [x, kernel, bias], normal(7))
    assert_close(actual, differentiate(plain, [x, kernel, bias], normal(7)))
    assert calls


@pytest.mark.parametrize("sub_centers", [1, 2])
def test_the_margin_tiles_of_a_gpu_equal_the_dense_path(sub_centers, request, monkeypatch):
    head = layers.MarginSoftmaxHead(23, sub_centers=sub_centers, label_smoothing=0.1)
    head.build((None, 6))
    arguments, labels = [normal(7, 6), head.centers.numpy()], np.int32([0, 22, 18, 19, 20, 4, 4])

    def run():
        call = in_xla(lambda x, centers: call_with(head, [centers], x, tensors(labels)))
        return differentiate(call, arguments, normal(7))

    expected = run()
    request.getfixturevalue("gpu")
    request.getfixturevalue("use_path")("tiled")
    monkeypatch.setattr(sizes, "_FEWEST_ROWS", 2)
    hornwork.ops.set_tile_budget(0.0004)
    calls = calls_of(monkeypatch, native, "add_exponentials")
    assert_close(run(), expected)
    assert calls


def test_a_gpu_takes_the_dense_form_only_where_it_fits(gpu):
    assert sizes.logits_fit(256, 50_000, 512)
    assert not sizes.logits_fit(8192, 50_000, 512)
    assert not sizes.logits_fit(None, 5000, 512)
    assert sizes.attention_strips((8, 8, 512, 512), 2, 1).count == 1
    assert sizes.attention_strips((8, 8, 4096, 4096), 2, 1) is None


@pytest.fixture
def widening(monkeypatch):
    """Runs a function as a GPU would multiply, and records the dtypes of its products."""
    dtypes = set()
    if BACKEND == "torch":

        def bmm(a, b):
            dtypes.update(str(x.dtype).removeprefix("torch.") for x in (a, b))
            return a.float() @ b.float()

        monkeypatch.setattr(native, "_widening_bmm", bmm)
        monkeypatch.setattr(native, "_has_widening_bmm", lambda *_: True)
        return lambda function: function, dtypes
    if BACKEND == "jax":
        import jax

        def record(function):
            def run(*arguments):
                program = jax.jit(function).lower(*arguments).as_text()
                note(re.findall(r"dot_general.*x(\w+)>, .*x(\w+)>\) -> .*xf32>", program))
                return function(*arguments)

            return run
    else:
        import tensorflow as tf

        def record(function):
            def run(*arguments):
                graph = traced.get_concrete_function(*arguments).graph
                products = [x for x in graph.get_operations() if re.search("MatMul|Einsum", x.type)]
                note([x.dtype.name for x in product.inputs] for product in products)
                return traced(*arguments)

            traced = tf.function(function, jit_compile=True, autograph=False)
            return run

    def note(products):
        names = {"f16": "float16", "bf16": "bfloat16"}
        dtypes.update(names.get(x, x) for operands in products for x in operands)

    return record, dtypes


@pytest.mark.parametrize("half", HALVES)
def test_products_take_half_precision_and_do_not_overflow(half, widening):
    record, dtypes = widening
    # Small multiples of 64 are exact in both halves, and their products are far past 65,504.
    a, b = (64 * (integers(16, *shape) - 8.0) for shape in [(2, 3, 4, 9), (3, 5, 9)])
    cotangent = integers(3, 2, 3, 4, 5) / 4
    product = record(functools.partial(native.product, "bhqd,hkd->bhqk"))
    output, gradients = differentiate(product, [ops.cast(x, half) for x in (a, b)], cotangent)
    assert dtypes == {half}
    np.testing.assert_array_equal(output, np.einsum("bhqd,hkd->bhqk", a, b))
    expected = [
        np.einsum("bhqk,hkd->bhqd", cotangent, b),
        np.einsum("bhqk,bhqd->hkd", cotangent, a),
    ]
    assert_close(gradients, expected, 0.005)


def test_half_products_keep_huge_scores_and_empty_rows_finite(widening, path):
    record, _ = widening
    q, v = 300 * np.eye(4, dtype="float32")[None, None], normal(1, 1, 4, 4)
    mask = np.arange(4).reshape(1, 1, 4, 1) > 0

    def attention(q, k, v):
        return attend(Attention((q,), (ByKey(k),), (ByKey(v),), (tensors(mask),)))

    arguments = [ops.cast(x, "float16") for x in (q, q, v)]
    output, gradients = differentiate(record(attention), arguments)
    assert_close(output, v * mask, 1e-3)  # Each query takes its own key, at a score of 90,000.
    assert all(np.isfinite(x).all() for x in gradients)


@on_tensorflow
def test_no_variable_is_int32():
    generator = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    gan = models.GAN(generator, keras.layers.Dense(1), ema_momentum=0.9)
    pieces = [gan, *(case.create() for case in CASES if not case.is_loss)]
    assert not [x.path for piece in pieces for x in piece.variables if x.dtype == "int32"]


# Fused attention.


def layer_and_inputs(name):
    x = normal(2, 21, 6)
    mask = normal(2, 21, 21) > -1
    mask[0, 3] = False
    layer, inputs = {
        "plain": lambda: (layers.NonLocal("gaussian"), {}),
        "rotary": lambda: (layers.RelativeAttention(2, 4, "rotary"), {}),
        "distance": lambda: (layers.RelativeAttention(2, 3), {"memory": normal(2, 5, 6)}),
        "masked_distance": lambda: (
            layers.RelativeAttention(2, 3, "learned", 4, causal=False),
            {"attention_mask": mask},
        ),
        "relation": lambda: (
            layers.RelationalAttention(2, 3, 4, causal=True),
            {"relations": integers(4, 2, 21, 21), "attention_mask": mask},
        ),
    }[name]()
    layer(**symbolic({"x": x, **inputs}))
    return randomize(layer), {"x": x, **inputs}


@pytest.fixture
def fused_at_any_size(monkeypatch):
    monkeypatch.setattr(sizes, "DENSE_PAIRS", 0)


@pytest.fixture
def flex_reference(monkeypatch):
    """FlexAttention's own uncompiled form, which is all that a CPU can differentiate."""
    from torch.nn.attention import flex_attention

    monkeypatch.setattr(flex_attention, "_validate_device", lambda *_: None)
    monkeypatch.setattr(
        fused.vendor, "_compiled_flex_attention", lambda: flex_attention.flex_attention
    )


def results(name):
    layer, inputs = layer_and_inputs(name)
    return differentiate_layer(layer, inputs, normal(2, 21, 6, seed=1))


@on_torch
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("plain", "scaled_dot_product_attention"),
        ("rotary", "scaled_dot_product_attention"),
        pytest.param("distance", "flex_attention_by_distance", marks=pytest.mark.slow),
        pytest.param("masked_distance", "flex_attention_by_distance", marks=pytest.mark.slow),
        pytest.param("relation", "flex_attention_by_relation", marks=pytest.mark.slow),
    ],
)
def test_torch_kernels_pass_their_trial_and_equal_the_dense_path(name, kernel, request):
    expected = results(name)
    for fixture in ("gpu", "fused_at_any_size", "flex_reference"):
        request.getfixturevalue(fixture)
    find_fault = fused.trial.find_fault

    def find_fault_in_one_tile(*arguments):
        with settings.restoring():
            hornwork.ops.set_tile_budget(None)
            return find_fault(*arguments)

    request.getfixturevalue("monkeypatch").setattr(
        fused.trial, "find_fault", find_fault_in_one_tile
    )
    hornwork.ops.set_tile_budget(0.001)  # Two tiles of queries.
    assert_close(results(name), expected)
    assert {x.kernel: fault for x, fault in fused.faults.items()} == {kernel: None}


@on_torch
def test_the_cpu_takes_fused_attention_unless_told_not_to(fused_at_any_size):
    import torch

    def is_fused():
        with torch.profiler.profile() as profile:
            results("plain")
        return any("flash_attention_for_cpu_backward" in x.name for x in profile.events())

    assert is_fused()
    hornwork.ops.set_fused_attention(False)
    assert not is_fused()


@on_torch
def test_the_cross_entropy_has_a_second_pass_and_a_second_derivative():
    import torch

    logits, ids = tensors(normal(4, 3)).requires_grad_(), tensors(integers(3, 4))

    def derivatives(losses):
        total = losses.square().sum()
        passes = [torch.autograd.grad(total, logits, retain_graph=True)[0] for _ in range(2)]
        (slope,) = torch.autograd.grad(total, logits, create_graph=True)
        return [*passes, torch.autograd.grad(slope.square().sum(), logits)[0]]

    expected = torch.nn.functional.cross_entropy(logits, ids.long(), reduction="none")
    assert_close(derivatives(native.cross_entropy(logits, ids)), derivatives(expected))


@on_jax
@pytest.mark.parametrize(
    ("name", "has_cudnn"), [("plain", True), ("rotary", True), ("plain", False)]
)
def test_cudnn_serves_or_steps_aside(name, has_cudnn, request, monkeypatch):
    import jax

    keras.config.set_dtype_policy("mixed_float16")
    expected = results(name)
    for fixture in ("gpu", "fused_at_any_size"):
        request.getfixturevalue(fixture)
    if has_cudnn:
        real = jax.nn.dot_product_attention

        def stand_in(*floats, implementation, **options):
            assert not any(x.shape[1] % 2 for x in floats), "cuDNN trains on even lengths only."
            return real(*(x.astype("float32") for x in floats), **options).astype("float16")

        monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    with contextlib.nullcontext() if has_cudnn else pytest.warns(RuntimeWarning, match="failed"):
        assert_close(results(name), expected, 0.01)
    (fault,) = fused.faults.values()
    assert (fault is None) == has_cudnn


@pytest.mark.skipif(BACKEND == "tensorflow", reason="TensorFlow has no fused attention")
@pytest.mark.parametrize("fault", ["raises", "output", "gradient", "nan"])
def test_a_faulty_kernel_steps_aside_with_one_warning(fault, request, monkeypatch):
    expected = results("plain")
    for fixture in ("gpu", "fused_at_any_size"):
        request.getfixturevalue(fixture)

    def kernel(attention):
        q, k, v = attention.floats
        if fault == "raises":
            raise RuntimeError("no kernel image")
        k = ops.stop_gradient(k) if fault == "gradient" else k
        output = ops.softmax(ops.einsum("bhqd,bhkd->bhqk", q, k)) @ v
        return output * {"output": 1.03, "nan": np.nan}.get(fault, 1)

    monkeypatch.setattr(fused.vendor, "choose", lambda attention: kernel)
    message = "no kernel image" if fault == "raises" else "differs"
    with pytest.warns(RuntimeWarning, match=message) as caught:
        for _ in range(2):
            assert_close(results("plain"), expected)
    assert sum("Fused attention" in str(x.message) for x in caught) == 1


@pytest.mark.skipif(BACKEND == "tensorflow", reason="TensorFlow has no fused attention")
def test_a_trial_vouches_only_for_lengths_like_its_own(gpu, fused_at_any_size, monkeypatch):
    def even_only(attention):
        if attention.shape[2] % 2:
            raise NotImplementedError("odd length")
        return paths.output_and_weights(attention)[0]

    monkeypatch.setattr(fused.vendor, "choose", lambda attention: even_only)
    layer = layers.NonLocal()
    layer(normal(1, 20, 4))
    with pytest.warns(RuntimeWarning, match="odd length"):
        layer(normal(1, 21, 4))
    assert [fault is None for fault in fused.faults.values()] == [True, False]


@on_torch
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_no_step_reads_a_value_from_python(case, path):
    """On a GPU each read would wait for all work so far. Tracing refuses them on the others."""
    import traceback

    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            is_masked = operation is torch.ops.aten.index.Tensor and any(
                x is not None and x.dtype == torch.bool for x in arguments[1]
            )
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            if is_masked or (waits & set(operation.tags) and "index." not in str(operation)):
                readers.add(tuple(x.name for x in traceback.extract_stack()))
            return operation(*arguments, **(options or {}))

    piece, inputs, readers = case.create(), tensors(case.inputs(3, 7)), set()
    for x in inputs.values():
        x.requires_grad_(x.is_floating_point())
    with Watch():
        output = piece(**inputs) if case.is_loss else piece(**inputs, training=True)
        if output.requires_grad:
            output.sum().backward()
    # Keras reads a seed to draw from it, and the softmax layers count the tiles that hold rows.
    counts_tiles = case.name.startswith(("AdaptiveSoftmax", "LinearSoftmaxHead"))
    allowed = {"torch_seed_generator", *(["loop"] if counts_tiles else [])}
    assert not [stack[-6:] for stack in readers if not allowed & set(stack)]


@on_jax
@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_piece_lowers_for_cuda(case):
    from benchmarks.device_check.accuracy import lowered_for_cuda

    assert lowered_for_cuda(case.name)["platforms"] == ["cuda"]


@pytest.mark.skipif(BACKEND != "tensorflow", reason="these use TensorFlow's private names")
def test_xla_is_known_inside_it_only_and_gets_its_barrier():
    import tensorflow as tf

    def double(x):
        answers.append(native.in_xla())
        return 2 * native.barrier(x)

    answers, x = [], tf.ones(2)
    compiled = tf.function(double, jit_compile=True, autograph=False)
    for function in (double, tf.function(double, autograph=False), compiled):
        assert function(x).numpy().tolist() == [2, 2]
    assert answers == [False, False, True]
    assert "opt-barrier" in compiled.experimental_get_compiler_ir(x)("hlo")

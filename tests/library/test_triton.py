"""The Triton kernels in Triton's interpreter, against NumPy and torch in float64.

The interpreter computes bfloat16 wrongly, so float32 stands in for that precision's code. On JAX,
a callback takes the place of jax-triton's launch, which needs a card.
"""

import functools
import math
from unittest import mock

import keras
import numpy as np
import pytest
from keras import ops

from hornwork import layers
from hornwork.ops import settings
from hornwork.ops.kernels import class_tiles, comparison, sizes, tiled_attention, triton
from hornwork.ops.kernels.dropout import PairDropout
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.kernels.pairs import Block, ByDistance, ByKey
from hornwork.ops.kernels.scores import Attention, Band
from hornwork.ops.kernels.tiles import Tile
from hornwork.ops.kernels.triton import New, trial
from tests.support import BACKEND

if BACKEND == "tensorflow":
    pytest.skip("TensorFlow takes the tiles.", allow_module_level=True)
torch = pytest.importorskip("torch")
pytest.importorskip("triton")
cross_entropy, attention_kernel = triton.kernel("cross_entropy"), triton.kernel("attention")

each_precision = pytest.mark.parametrize("dtype", ["float32", "float16"])
TOLERANCES = {"float32": 2e-4, "float16": 1e-2}


def launch_by_callback(kernel, grid, inputs, outputs, **scalars):
    import jax

    def run(*arrays):
        arrays = [torch.tensor(np.array(x)) for x in arrays]
        updated = iter(arrays[len(inputs) :])
        results = [
            torch.full(x.shape, math.nan, dtype=getattr(torch, x.dtype))
            if is_new
            else next(updated)
            for x, is_new in specs
        ]
        kernel[tuple(grid)](*arrays, *results, **scalars)
        return [x.numpy() for x in results]

    specs = [(x, True) if isinstance(x, New) else (None, False) for x in outputs]
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs]
    return jax.pure_callback(run, shapes, *inputs, *(x for x in outputs if not isinstance(x, New)))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Several blocks, strips and shares for tiny inputs. What a kernel leaves unwritten is NaN."""
    monkeypatch.setattr(cross_entropy, "BLOCKS", {"ROWS": 16, "CLASSES": 16, "DEPTH": 16})
    for name, value in {"STRIP_BYTES": 0, "FEWEST_IN_STRIP": 48, "PROGRAMS": 8}.items():
        monkeypatch.setattr(cross_entropy, name, value)
    monkeypatch.setattr(attention_kernel, "SMALL_BLOCK", 16)
    monkeypatch.setattr(triton.backend, "capability", lambda: 80)
    monkeypatch.setattr(triton.backend, "empty", lambda *x: ops.full(x[0], math.nan, x[1]))
    monkeypatch.setattr(trial, "verdicts", {})
    if BACKEND == "jax":
        monkeypatch.setattr(triton.backend, "launch", launch_by_callback)


def normal(seed, *shape, dtype="float32", spread=1.0):
    return (spread * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def assert_matches(function, oracle, floats, dtype):
    """Compare the outputs, and the gradients of a random sum of them."""

    def total(outputs, convert):
        return sum((x * convert(normal(9 + n, *x.shape))).sum() for n, x in enumerate(outputs))

    def ours(floats, _):
        return total(outputs := function(*floats), ops.convert_to_tensor), outputs

    actual = triton.backend.differentiated(ours, list(map(ops.convert_to_tensor, floats)), [])()
    exact = [torch.tensor(x.astype("float64"), requires_grad=True) for x in floats]
    outputs = oracle(*exact)
    expected = [*outputs, *torch.autograd.grad(total(outputs, torch.tensor), exact)]
    for a, e in zip(actual, expected, strict=True):
        e = e.detach().numpy()
        limit = TOLERANCES[dtype] * max(np.abs(e).max(), 1e-3)
        np.testing.assert_allclose(ops.convert_to_numpy(a), e, rtol=0, atol=limit)


@each_precision
@pytest.mark.parametrize(
    ("is_embedding", "has_bias", "spread"),
    [(False, True, 0.3), (True, False, 0.3), (True, True, 200)],
)
@pytest.mark.parametrize("is_staged", [False, True])
def test_the_softmax_head_on_paper(dtype, is_embedding, has_bias, spread, is_staged, monkeypatch):
    monkeypatch.setattr(cross_entropy, "FEWEST_ROWS_TO_STAGE", 0 if is_staged else 99)
    rows, classes, width = 19, 101, 21
    labels = np.int32([0, 100, -1, 101, *range(40, 40 + rows - 4)])  # Two are other devices'.
    w = normal(1, classes, width, dtype=dtype, spread=spread).astype("float32")
    floats = [normal(0, rows, width, dtype=dtype), w if is_embedding else w.T.copy()]

    def ours(x, w, bias=None):
        linear = Linear(w, bias, is_embedding)
        return class_tiles.logit_sums_on_chip(x, linear, ops.convert_to_tensor(labels), True)

    def oracle(x, w, bias=0):
        logits = x @ (w.T if is_embedding else w) + bias
        is_label = torch.tensor(labels[:, None] == np.arange(classes))
        return logits.logsumexp(1), (logits * is_label).sum(1), logits.sum(1)

    assert_matches(ours, oracle, floats + [normal(2, classes)] * has_bias, dtype)


@each_precision
@pytest.mark.parametrize("used", [None, 37])
def test_the_margin_head_on_paper(dtype, used):
    rows, classes, width, scale = 18, 70, 19, 16.0
    labels, x = np.arange(rows, dtype="int32") * 2, normal(0, rows, width)
    x = (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(dtype)
    norms = np.float32([1e-7, 1, 1e6] * 24)[:classes, None]  # Past both ends of float16.

    def ours(x, w):
        counted = None if used is None else ops.convert_to_tensor([used], "int32")
        problem = x, w * ops.convert_to_tensor(norms), ops.convert_to_tensor(labels), scale, 1, True
        own, negatives = comparison._on_chip(comparison.Comparison(*problem, counted))
        own_norms = ops.convert_to_tensor(norms[labels])
        return own[:, 0] / own_norms, *negatives[:2], ops.stop_gradient(negatives.best)

    def oracle(x, w):
        cosines = x @ (w / w.norm(dim=1, keepdim=True)).T
        ids = np.arange(classes)
        is_negative = torch.tensor((ids != labels[:, None]) & (ids < (used or classes)))
        others = cosines.where(is_negative, -math.inf)
        sums = (scale * others).logsumexp(1), (cosines * is_negative).sum(1)
        return w[labels], *sums, others.amax(1).detach()

    assert_matches(ours, oracle, [x, normal(1, classes, width)], dtype)


@pytest.mark.skipif(BACKEND != "torch", reason="It calls the kernels directly.")
def test_offsets_past_2_to_the_31(tmp_path):
    """The table is a sparse file, of which only the last strip is ever touched."""
    rows, width, strip, classes = 3, 16, 32, 2**27 + 21
    w, d_w = (
        torch.from_numpy(np.memmap(tmp_path / x, "float16", "w+", shape=(classes, width)))
        for x in "ab"
    )
    x, w[-21:] = (
        torch.tensor(normal(n, count, width, dtype="float16")) for n, count in enumerate([rows, 21])
    )
    index, labels = torch.tensor([2**22]).int(), torch.tensor([classes - 1, classes - 21, 0]).int()
    by_row = torch.tensor([[2.0], [1], [0], [-1]]).repeat(1, rows)
    g, sums, d_x = (
        torch.empty(rows, strip).half(),
        torch.empty(1, strip),
        torch.zeros(1, rows, width),
    )
    shape = {"rows": rows, "classes": classes, "width": width, "strip": strip}
    shape |= {"class_stride": width, "depth_stride": 1, **cross_entropy.BLOCKS}
    plain, used = {"BY_CLASS": "nothing", **shape}, torch.tensor([classes]).int()
    cross_entropy.logit_gradients[1, 2](
        x, w, sums, labels, used, by_row, index, g, sums, IS_STAGED=False, **plain
    )
    cross_entropy.row_gradients[1, 1, 1](
        g, w, sums, index, d_x, d_x, share=strip, SCALE=0, IS_STAGED=False, **shape
    )
    cross_entropy.weight_gradients[1, 2](
        g, x, w, sums, sums, index, d_w, sums, d_w, sums, SCALE=0, **plain
    )
    expected = (x.double() @ w[-21:].double().T - 2).exp()
    expected[0, -1] = expected[1, 0] = -1
    for actual, wanted in [
        (d_x[0], expected @ w[-21:].double()),
        (d_w[-21:], expected.T @ x.double()),
    ]:
        np.testing.assert_allclose(actual, wanted, atol=3e-3 * float(wanted.abs().max()))


ATTENTION = {
    "Transformer-XL with memory": {"queries": 21, "keys": 37, "causal": 16},
    "both ways, one table": {"queries": 33, "keys": 18, "table_heads": ()},
    "a window, padding and dropout": {
        "queries": 50,
        "keys": 50,
        "reach": 9,
        "padded": True,
        "rate": 0.3,
    },
    "a bias and a mask": {
        "queries": 19,
        "keys": 35,
        "causal": 3,
        "position_depth": 1,
        "masked": True,
    },
    "large scores": {"queries": 32, "keys": 32, "causal": 0, "spread": 6},
    "no position term": {"queries": 17, "keys": 40, "causal": 20, "reach": 12, "position_depth": 0},
}


@each_precision
@pytest.mark.parametrize("case", ATTENTION)
def test_attention_on_paper(case, dtype):
    def check(
        queries, keys, causal=None, reach=None, table_heads=(2,), position_depth=5,
        padded=False, masked=False, rate=0, spread=0.5,
    ):  # fmt: skip
        batch, heads, ahead = 1 + padded, 2, np.arange(keys) - np.arange(queries)[:, None]
        position_dtype = "float32" if position_depth == 1 else dtype
        floats = [
            normal(n, batch, heads, x, 12, dtype=dtype, spread=spread)
            for n, x in enumerate([queries, keys, keys])
        ]
        if position_depth:
            shapes = (batch, heads, queries), (*table_heads, queries + keys)
            floats += [
                normal(5 + n, *x, position_depth, dtype=position_dtype)
                for n, x in enumerate(shapes)
            ]
        masks = [np.arange(keys) >= np.array([0, 35])[:, None, None, None]] * padded
        masks += [
            (normal(7, 1, heads, queries, keys) > 0) & (np.arange(queries) != 4)[:, None]
        ] * masked
        allowed = functools.reduce(
            np.logical_and, masks, ahead <= (keys if causal is None else causal)
        )
        allowed = allowed & (np.abs(ahead - (causal or 0)) < (reach or 99))
        dropout, kept = None, 1
        if rate:
            dropout = PairDropout.draw(
                rate, (batch, heads, queries, keys), keras.random.SeedGenerator(0)
            )
            kept = torch.tensor(
                np.array(dropout.factors(Block(Tile(0, queries), Tile(0, keys))).tolist())
            )

        def ours(q, k, v, *position):
            band = reach and Band(reach, causal or 0)
            problem = Attention(
                (q,),
                (ByKey(k),),
                (ByKey(v),),
                tuple(map(ops.convert_to_tensor, masks)),
                causal,
                dropout,
                band,
            )
            if position:
                problem = problem.with_score_term(position[0], ByDistance(position[1], queries))
            return [tiled_attention.attend_on_chip(problem)]

        def oracle(q, k, v, *position):
            scores, is_allowed = q @ k.mT, torch.tensor(allowed)
            if position:
                scores = scores + (
                    position[0][..., None, :] * position[1][..., queries + ahead, :]
                ).sum(-1)
            return [(scores.where(is_allowed, -1e9).softmax(-1) * is_allowed * kept) @ v]

        assert_matches(ours, oracle, floats, dtype)

    check(**ATTENTION[case])


@pytest.mark.skipif(BACKEND != "torch", reason="It counts calls.")
def test_attention_skips_the_blocks_that_are_wholly_hidden():
    x, is_present = ops.ones((1, 1, 96, 4)), ops.arange(96)[None, None, None] < 64
    problem = Attention((x,), (ByKey(x),), (ByKey(x),), (is_present,), 0, band=Band(17, 0))
    with mock.patch.object(attention_kernel, "_scores", wraps=attention_kernel._scores) as scores:
        attention_kernel.forward(problem)
    assert scores.call_count == 4 + 4  # The diagonal and the blocks below it, up to the padding.


LAYERS = {
    "margin": lambda: (
        layers.MarginSoftmaxHead(40, label_smoothing=0.1),
        [(6, 8)],
        [0, 1, 2, 3, 4, 39],
    ),
    "softmax": lambda: (
        layers.LinearSoftmaxHead(40, ignore_class=3, label_smoothing=0.1),
        [(6, 8)],
        [0, 1, 2, 3, 4, 39],
    ),
    "grouped heads": lambda: (
        layers.RelativeAttention(2, 4, num_key_value_heads=1),
        [(1, 9, 8), (1, 3, 8)],
        None,
    ),
    "t5": lambda: (
        layers.RelativeAttention(2, 4, positions="buckets", max_distance=40),
        [(1, 9, 8)],
        None,
    ),
}


@pytest.fixture
def on_a_card(monkeypatch):
    """Take tiny inputs for large ones, and let the interpreter race against the tiles."""
    monkeypatch.setattr(triton.backend, "is_ready", lambda: True)
    monkeypatch.setattr(sizes, "DENSE_CLASSES", 0)
    monkeypatch.setattr(sizes, "DENSE_PAIRS", 0)
    monkeypatch.setattr(trial, "_TIMINGS", 1)
    keras.config.set_dtype_policy("mixed_float16")


def run_layer(name):
    keras.utils.set_random_seed(0)
    layer, shapes, labels = LAYERS[name]()
    inputs = [ops.convert_to_tensor(normal(n, *x)) for n, x in enumerate(shapes)]
    others = {"labels": ops.convert_to_tensor(labels)} if labels else {}
    layer(*inputs, **others)

    def total(floats, _):
        return ops.sum(y := ops.cast(layer(*floats, **others), "float32")), [y]

    return np.concatenate(
        [
            ops.convert_to_numpy(x).ravel()
            for x in triton.backend.differentiated(total, inputs, [])()
        ]
    )


@pytest.mark.parametrize("name", LAYERS)
def test_a_kernel_that_wins_its_trial_serves_its_layer(name, on_a_card, monkeypatch):
    with settings.restoring():
        settings.set_fused_attention(False)
        expected = run_layer(name)
    assert not trial.verdicts
    monkeypatch.setattr(trial, "_seconds", mock.Mock(side_effect=[1, 2]))
    run_layer(name)
    with mock.patch.object(triton.backend, "launch", wraps=triton.backend.launch) as launch:
        np.testing.assert_allclose(run_layer(name), expected, atol=0.01 * np.abs(expected).max())
    assert launch.call_count >= 4
    assert list(trial.verdicts.values()) == [("", 1, 2)]


@pytest.mark.parametrize("name", ["margin", "softmax"])
def test_a_trial_sees_a_softmax_whose_gradient_is_a_third_too_small(name, on_a_card, monkeypatch):
    backward = cross_entropy.backward

    def flawed(softmax, log_sum_exp, *others):
        return backward(softmax, log_sum_exp + 0.4, *others)

    monkeypatch.setattr(cross_entropy, "backward", flawed)
    monkeypatch.setitem(trial.TOLERANCES, "float16", trial.TOLERANCES["bfloat16"])
    with pytest.warns(RuntimeWarning, match="differs from the tiles"):
        run_layer(name)


@pytest.mark.parametrize("flaw", ["slow", "wrong", "raises"])
def test_a_kernel_that_loses_its_trial_leaves_the_tiles(flaw, on_a_card, monkeypatch, recwarn):
    def rival(problem):
        return ops.cast(problem[0], "float32")

    def kernel(problem):
        return rival(problem) * {"slow": 1, "wrong": 1.1}[flaw]

    monkeypatch.setattr(trial, "_seconds", mock.Mock(side_effect=[2, 1]))
    problem = (ops.ones((3, 4), "float16"),)
    assert trial.faster_of(kernel, rival, problem, lambda x: x) is rival
    said = " ".join(str(x.message) for x in recwarn)
    assert ("by 10.0%" in said, "KeyError" in said) == (flaw == "wrong", flaw == "raises")


@pytest.mark.skipif(BACKEND != "torch", reason="Only torch differentiates these twice.")
def test_a_second_derivative_is_that_of_float64():
    def second(function, x):
        x = x.clone().requires_grad_()
        (first,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0]

    x, w = torch.tensor(normal(0, 5, 4)), torch.tensor(normal(1, 4, 20))
    labels = torch.arange(5).int()
    pairs = [
        (
            lambda x: class_tiles.logit_sums_on_chip(x, Linear(w), labels, False)[0],
            lambda x: (x @ w.double()).logsumexp(1),
        ),
        (
            lambda x: tiled_attention.attend_on_chip(
                Attention((y := x[None, None],), (ByKey(y),), (ByKey(y),))
            ),
            lambda x: (x @ x.T).softmax(1) @ x,
        ),
    ]
    for ours, oracle in pairs:
        np.testing.assert_allclose(
            second(ours, x), second(oracle, x.double()), rtol=1e-3, atol=1e-2
        )

"""With the same batch on each, four devices each do the work of one. XLA's programs show it."""

import functools

import keras
import numpy as np
import pytest

import hornwork
from benchmarks.hlo import Program
from hornwork import layers, losses, models
from hornwork.ops import settings
from tests.library.cases import CASES
from tests.support import BACKEND, call_with, integers, normal
from tests.training.problems import distributed

pytestmark = pytest.mark.skipif(BACKEND != "jax", reason="only JAX splits one program")
if BACKEND == "jax":
    import jax


def program(function, state, batch, **options):
    if distribution := keras.distribution.distribution():
        layouts = [distribution.get_data_layout(x.shape).backend_layout for x in batch]
        batch = jax.device_put(list(batch), layouts)
    return Program(jax.jit(function, **options).lower(state, tuple(batch)).compile().as_text())


def through_layer(create, *example):
    def gradient(batch):
        layer = create()
        inputs = [np.stack([x] * batch) for x in example]
        layer(*(keras.KerasTensor(x.shape, x.dtype.name) for x in inputs))

        def loss(weights, inputs):
            return (call_with(layer, weights, *inputs) ** 2).mean()

        return program(jax.grad(loss), [x.value for x in layer.trainable_variables], inputs)

    return gradient


def through_loss(loss, shape):
    def gradient(batch):
        def weighed(scale, inputs):
            return loss(inputs[0], inputs[1] * scale)

        inputs = integers(8, batch, *shape), normal(batch, *shape, 8)
        return program(jax.grad(weighed), 1.0, inputs)

    return gradient


LAYERS = {
    "softmax_head": through_layer(
        lambda: layers.LinearSoftmaxHead(256), normal(32, 8), integers(256, 32)
    ),
    "relative": through_layer(lambda: layers.RelativeAttention(2, 4, causal=False), normal(64, 8)),
    "relational": through_layer(
        lambda: layers.RelationalAttention(2, 4, 3), normal(64, 8), integers(3, 64, 64)
    ),
    "concatenation": through_layer(lambda: layers.NonLocal("concatenation"), normal(64, 8)),
}
GRIDS = [(4,), (2, 2)]


@pytest.fixture(autouse=True)
def small_tiles(use_path):
    use_path("tiled")
    with settings.restoring():
        hornwork.ops.set_tile_budget(0.02)
        yield


def on_one_and_four(create, grid, each=2):
    one = create(each)
    with distributed(grid):
        return one, create(4 * each)


@pytest.mark.parametrize("grid", GRIDS, ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_works_on_its_own_share(name, grid):
    one, four = on_one_and_four(LAYERS[name], grid)
    # The two devices of a model axis both compute the projections, whose weights are not split.
    assert 0 < four.flops <= one.flops * (1.01 if grid == (4,) else 1.99)
    assert four.sorted_values <= one.sorted_values
    assert four.collectives_in_loops == 0


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_lovasz_sorts_its_own_share(grid):
    one, four = on_one_and_four(through_loss(losses.lovasz_softmax, (512,)), grid)
    assert four.sorted_values == one.sorted_values == 2 * 512 * 8


@pytest.mark.parametrize("grid", GRIDS, ids=str)
@pytest.mark.parametrize("loss", [losses.triplet_loss, losses.supcon_loss])
def test_a_pair_loss_takes_its_own_anchors(loss, grid):
    """Each device has as many anchors as one had, against four times the examples."""
    one, four = on_one_and_four(through_loss(loss, ()), grid, each=16)
    assert 0 < four.flops <= 4 * one.flops * 1.5  # One device's two gradients are one product.
    assert four.sorted_values == 4 * one.sorted_values


@pytest.mark.parametrize("name", ["GraphConvolution", "CrowdTargets", "KeypointMSE"])
def test_a_piece_that_works_by_example_gathers_none(name):
    (case,) = (x for x in CASES if x.name == name)
    with distributed((4,)):
        piece, inputs = case.create(), case.inputs(8, 7)

        def total(_, batch):
            return piece(**dict(zip(inputs, batch, strict=True))).sum()

        assert program(total, None, inputs.values()).bytes_sent == 4  # The total itself.


def test_ohem_exchanges_only_its_counts():
    mine = functools.partial(losses.ohem_cross_entropy, min_kept=100)
    _, four = on_one_and_four(through_loss(mine, (8192,)), (4,))
    assert four.bytes_sent < 4 * (2050 + 2 * 1026) + 100
    assert four.sorted_values == 0


@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ((4,), {"sub_centers": 2}),
        ((4, 1), {}),
        ((2, 2), {"sample_rate": 0.25, "angular_margin": 0, "adaptive_margin": 0.4}),
        ((4,), {"sample_rate": 0.4, "sparse_updates": True}),
    ],
)
def test_the_centres_never_move(grid, options):
    def step(batch):
        model = models.MarginClassifier(keras.layers.Identity(), 20_001, **options)
        model.compile(keras.optimizers.SGD(0.1, momentum=0.9))
        model(keras.KerasTensor((batch, 16)))
        model.optimizer.build(model.trainable_variables)
        groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
        state = tuple([x.value for x in group] for group in (*groups, model.metrics_variables))
        kept = (None, jax.tree.map(lambda x: x.sharding, state)) if batch > 2 else None
        batch = normal(batch, 16), integers(20_001, batch)
        return program(model.train_step, state, batch, out_shardings=kept)

    one, four = on_one_and_four(step, grid)
    assert 0 < four.flops < 1.05 * one.flops  # The last tile overlaps.
    assert four.collectives_in_loops == 0
    assert four.bytes_sent < 4 * (8 * 16 * 4)  # A few arrays of the embeddings' size.


def test_the_measure_sees_a_loop_that_sums_over_devices():
    def total(weights, inputs):
        def step(_, weights):
            return jax.numpy.tanh(inputs[0].T @ (inputs[0] @ weights))

        return jax.lax.fori_loop(0, 3, step, weights)

    with distributed((4,)):
        four = program(total, normal(5, 7), [normal(8, 5)])
    assert four.flops == 3 * 2 * (2 * 2 * 5 * 7)
    assert (four.collectives_in_loops, four.bytes_sent) == (1, 3 * 5 * 7 * 4)

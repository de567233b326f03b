import dataclasses
import json
from unittest import mock

import keras
import numpy as np
import pytest

from hornwork import UserError, layers, models, training
from hornwork.ops.backends import native
from hornwork.training import Runtime, checkpoints
from tests.support import BACKEND, assert_close, integers, normal, torchrun
from tests.training.problems import PROBLEMS, RECIPE, outcome

MARGINS = ("margin", "sampled_margin", "sparse_margin")
logical_devices = pytest.mark.skipif(BACKEND == "torch", reason="torch has no logical devices")


def assert_same(actual, expected, name=""):
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-5, equal_nan=False, err_msg=name)


@logical_devices
@pytest.mark.parametrize("name", PROBLEMS)
def test_devices_train_as_one_does(name, use_path):
    use_path("tiled")
    runtimes = [{"devices": 2}, {"devices": 4}]
    if BACKEND == "jax" and name in (*MARGINS, "attention", "language_model", "lovasz", "pairs"):
        runtimes += [{"devices": 4, "model_parallel": 2}, {"model_parallel": 4}]
    expected = outcome(name, devices=1)
    for runtime in runtimes:
        assert_same(outcome(name, **runtime), expected, str(runtime))


@pytest.mark.skipif(BACKEND != "torch", reason="torchrun is for torch")
@pytest.mark.slow
def test_processes_train_as_one_does(tmp_path):
    torchrun(2, "-m", "tests.training.problems", tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second
    for name in PROBLEMS:
        assert_same(first[name], outcome(name), name)


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=logical_devices)])
def test_nine_examples_in_batches_of_four_are_each_counted_once(devices):
    x, y = np.arange(1.0, 10)[:, None], np.zeros((9, 1))
    with Runtime(devices=devices).scope():
        same = keras.layers.Dense(1, kernel_initializer="ones", kernel_regularizer="l2")
        model = keras.Sequential([keras.Input((1,)), same])
        model.compile(loss="mse", metrics=["mae", keras.metrics.FalsePositives(name="count")])
        assert training.predict(model, x, batch_size=4).tolist() == x.tolist()
        for _ in range(2):
            scores = training.evaluate(model, x, y, batch_size=4)
            assert scores == pytest.approx({"loss": 285 / 9 + 0.01, "mae": 5, "count": 9})


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=logical_devices)])
def test_padding_is_not_scored(devices):
    tokens = np.array([[1, 0, 0], [1, 2, 0], [2, 2, 2]])
    with Runtime(devices=devices).scope():
        values = keras.layers.Embedding(3, 1, weights=np.c_[[9.0, 1, 2]], mask_zero=True)
        model = keras.Sequential([keras.Input((3,), dtype="int32"), values])
        model.compile(loss="mse", metrics=["mae"])
        scores = training.evaluate(model, tokens, np.zeros((3, 3, 1)))
    assert scores == pytest.approx({"loss": (2 + 4 * 4) / 6, "mae": (2 + 4 * 2) / 6})


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=logical_devices)])
def test_boolean_labels_and_a_metric_for_each_class(devices):
    x = np.array([[1.0, 0], [1, 0], [0, 1], [1, 0]])
    y = np.array([[1, 0], [1, 0], [0, 1], [0, 1]], bool)
    with Runtime(devices=devices).scope():
        same = keras.layers.Dense(2, kernel_initializer="identity")
        model = keras.Sequential([keras.Input((2,)), same])
        options = {"loss": "mse", "metrics": [keras.metrics.F1Score(name="f1")]}
        (row,) = training.fit(model, x, y, recipe=RECIPE, validation=(x, y), **options)
    scores = [row[name] for name in ("f1/0", "f1/1", "val_f1/0", "val_f1/1")]
    assert scores == pytest.approx([4 / 5, 2 / 3] * 2, abs=1e-5)


@logical_devices
@pytest.mark.parametrize(("name", "accumulate"), [("margin", 2), ("sparse_margin", 1)])
def test_a_checkpoint_of_four_devices_goes_on_with_one_or_two(name, accumulate, tmp_path):
    def train(run_dir, epochs, **runtime):
        with Runtime(**runtime).scope():
            model, x, y, _ = PROBLEMS[name]()
            recipe = dataclasses.replace(RECIPE, epochs=epochs, warmup=0, accumulate=accumulate)
            history = training.fit(model, x, y, recipe=recipe, run_dir=run_dir, resume=True)
        arrays = checkpoints.latest(run_dir / "checkpoints").arrays
        parts = [history[-1]["loss"], *arrays["model"].values(), *arrays["optimizer"].values()]
        return np.concatenate([np.ravel(x) for x in parts])

    expected = train(tmp_path / "whole", 2, devices=1)
    train(tmp_path / "run", 1, devices=4, model_parallel=4 if BACKEND == "jax" else 1)
    for devices in (1, 2):
        assert_same(train(tmp_path / "run", 2, devices=devices), expected)
        checkpoints.saved(tmp_path / "run/checkpoints")[-1].unlink()


@logical_devices
def test_an_overflow_on_one_replica_skips_the_step_on_all():
    x = np.full((4, 1), 1e-3, "float32")
    x[np.random.default_rng([0, 0]).permutation(4)[-1]] = 100  # The second replica gets this.
    with Runtime(devices=2, precision="mixed_float16").scope():
        layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        model = keras.Sequential([keras.Input((1,)), layer])
        training.fit(model, x, 0 * x, recipe=training.Recipe(epochs=1, warmup=0), loss="mae")
    assert model.get_weights() == [1]
    assert model.optimizer.dynamic_scale.numpy() == 2**14


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only MirroredStrategy asks one replica")
@pytest.mark.parametrize("kind", ["margin", "margin_with_keras_scale", "sparse_margin", "own"])
def test_an_overflow_on_one_replica_skips_the_step_in_a_plain_fit(kind):
    # A short embedding has a large gradient, and only the second replica gets one.
    x, labels = np.float32([[6e3, 6e3], [0.01, 0.01]]), np.int32([0, 1])
    with Runtime(devices=2, precision="mixed_float16").scope():
        model = backbone = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
        optimizer = keras.optimizers.SGD(0.1)
        if kind == "own":
            x = np.float32([[1e-3, 1e-3], [100, 100]])
            model.compile(models.LossScale(optimizer), "mae")
        else:
            options = (
                {"sample_rate": 0.5, "sparse_updates": True} if kind == "sparse_margin" else {}
            )
            model = models.MarginClassifier(backbone, 4, scale=1.0, **options)
            is_given = kind == "margin_with_keras_scale"
            model.compile(keras.optimizers.LossScaleOptimizer(optimizer) if is_given else optimizer)
        before = backbone.get_weights()
        model.fit(x, labels, batch_size=2, shuffle=False, verbose=0)
    for weight, old in zip(backbone.get_weights(), before, strict=True):
        np.testing.assert_array_equal(weight, old)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.skipif(BACKEND != "tensorflow", reason="the others need no help from their kernels")
def test_kernels_compile_themselves_on_several_gpus(use_path, monkeypatch):
    import tensorflow as tf

    use_path("tiled")
    keras.config.set_dtype_policy("mixed_float16")
    x, strategy = normal(2, 5, 4), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    layer = layers.RelativeAttention(2, 2)
    layer.build(x.shape)

    def output_and_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = layer(x) + layer(x, return_attention_scores=True)[0]
        return output, tape.gradient(output, x)

    def traced():
        def step(x):
            return strategy.experimental_local_results(strategy.run(output_and_gradient, (x,)))[1]

        function = tf.function(step, autograph=False).get_concrete_function(tf.constant(x))
        return function, "_XlaMustCompile" in str(function.graph.as_graph_def())

    expected = output_and_gradient(tf.constant(x))
    monkeypatch.setattr(native, "on_gpu", lambda: True)
    function, has_compiled_parts = traced()
    assert has_compiled_parts
    assert_close(function(tf.constant(x)), expected, 0.01)
    with Runtime(jit_compile="off").kernels():
        assert not traced()[1]


@logical_devices
def test_a_batch_that_the_devices_do_not_divide_is_refused():
    with Runtime(devices=4).scope(), pytest.raises(UserError, match="Try --batch_size=8"):
        model = models.MarginClassifier(keras.layers.Dense(2), 3)
        training.fit(model, normal(9, 2), integers(3, 9), recipe=training.Recipe(batch_size=6))


@logical_devices
@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_a_batch_norm_keeps_float32_statistics_of_the_whole_batch(precision):
    x = np.arange(8, dtype="float32")[:, None] * 256  # The variance is past float16's range.
    with Runtime(devices=2, precision=precision).scope():
        norm = keras.layers.BatchNormalization(momentum=0.5)
        training.fit(keras.Sequential([keras.Input((1,)), norm]), x, x, recipe=RECIPE, loss="mae")
    assert_same(norm.get_weights()[2:], [[3.5 * 256 / 2], [(5.25 * 256**2 + 1) / 2]])


@pytest.mark.skipif(BACKEND != "tensorflow", reason="JAX needs no help, and torch a launcher")
def test_batch_norms_are_patched_for_training_only_and_because_keras_own_way_fails():
    """If the second half fails, Keras has mended `synchronized`, and TensorFlow can use that."""
    ids = np.array([[1, 0], [1, 1], [2, 0], [2, 2]], "int32")

    def variance(fit):
        with Runtime(devices=2).scope():
            embedding = keras.layers.Embedding(3, 1, mask_zero=True, weights=np.c_[[9.0, 0, 2]])
            norm = keras.layers.BatchNormalization(momentum=0.0, synchronized=True)
            pool = keras.layers.GlobalAveragePooling1D()
            fit(keras.Sequential([keras.Input((2,), dtype="int32"), embedding, norm, pool]))
        assert "call" not in vars(norm)
        return norm.moving_variance.numpy()[0]

    def by_keras(model):
        model.compile("sgd", "mse")
        model.fit(ids, ids[:, :1], batch_size=4, shuffle=False, verbose=0)

    recipe = training.Recipe(epochs=1, batch_size=4)
    assert variance(lambda x: training.fit(x, ids, ids[:, :1], recipe=recipe, loss="mse")) == 1
    assert variance(by_keras) == 0


@pytest.mark.skipif(BACKEND != "tensorflow", reason="JAX needs no help, and torch a launcher")
def test_a_batch_norm_that_cannot_share_its_statistics_is_named(recwarn):
    with Runtime(devices=2).scope():
        norm = keras.layers.BatchNormalization(renorm=True, name="corrected")
        model = keras.Sequential([keras.Input((1,)), norm])
        training.fit(model, normal(8, 1), normal(8, 1), recipe=RECIPE, loss="mse")
    assert "corrected is no plain batch norm" in str([x.message for x in recwarn])


@pytest.mark.parametrize(
    ("backend", "runtime", "message"),
    [
        ("tensorflow", {"model_parallel": 2}, "needs --backend=jax"),
        ("torch", {"num_processes": 2, "coordinator_address": "127.0.0.1:1"}, "use torchrun"),
        ("torch", {"devices": 2}, "Keras 3.16 or later|torchrun --nproc_per_node=2"),
        ("jax", {"devices": 4, "model_parallel": 3}, "must divide this host's 4 devices"),
        ("tensorflow", {"devices": 2, "jit_compile": "on"}, "spans several devices"),
        ("jax", {"jit_compile": "off"}, "always compiles"),
        ("jax", {"devices": 5}, "before anything is computed"),
        ("tensorflow", {"devices": 5}, "before anything is computed"),
    ],
)
def test_what_is_not_supported_is_refused(backend, runtime, message):
    if backend != BACKEND:
        pytest.skip(f"for {backend}")
    keras.ops.ones(1)
    with pytest.raises(UserError, match=message):
        Runtime(**runtime).connect()


@logical_devices
def test_each_replica_drops_other_units():
    with Runtime(devices=2).scope():
        last = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((64,)), keras.layers.Dropout(0.5, seed=1), last])
        recipe = training.Recipe(epochs=1, optimizer="sgd", schedule="constant", warmup=0)
        training.fit(model, np.ones((2, 64)), np.ones((2, 1)), recipe=recipe, loss="mse")
        # A unit's update tells whether neither, one or both of the examples kept it.
        assert len(np.unique(model.get_weights()[0].round(6))) == 3


@pytest.mark.skipif(BACKEND != "jax", reason="the coordinator is JAX's")
@pytest.mark.parametrize(
    ("address", "variable", "bound"),
    [
        ("host.invalid:1", "", "host.invalid:1"),
        ("127.0.0.1:1", "", "127.0.0.1:1"),
        ("127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:2"),
    ],
)
def test_the_coordinator_listens_only_where_it_is_told(address, variable, bound, monkeypatch):
    from hornwork.training.devices import on_jax

    if variable:
        monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", variable)
    with mock.patch.object(on_jax, "jax") as jax:  # Nothing is connected.
        on_jax._join(Runtime(coordinator_address=address, num_processes=2))
    assert jax.distributed.initialize.call_args.kwargs["coordinator_bind_address"] == bound

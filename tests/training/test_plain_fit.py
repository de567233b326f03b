"""Keras' own `fit` on several devices, without Hornwork's runner."""

import contextlib

import keras
import numpy as np
import pytest
from keras import optimizers

from hornwork import layers, losses, metrics, models
from tests.support import BACKEND, assert_close, integers, normal
from tests.training import problems

pytestmark = pytest.mark.skipif(BACKEND == "torch", reason="torch has no logical devices")
only_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="JAX sees the global batch")


def several_devices():
    if BACKEND == "jax":
        return problems.distributed((4,))
    import tensorflow as tf

    sums = tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"], sums).scope()


def assert_same_on_several_devices(run):
    results = []
    for scope in (contextlib.nullcontext, several_devices):
        keras.utils.set_random_seed(0)
        with scope():
            results.append(run())
    assert_close(*results)


def fitted(model, x, y=None, **options):
    history = model.fit(x, y, batch_size=12, epochs=2, shuffle=False, verbose=0, **options).history
    return [model.get_weights(), history]


def classifier(optimizer=None, **options):
    model = models.MarginClassifier(problems.network((3,), 4), 10, scale=4.0, **options)
    model.build((None, 3))
    model.head.centers.assign(normal(10, 4))
    model.compile(optimizer or optimizers.SGD(0.05))
    return model


OPTIONS = {
    "global_clipnorm": {"global_clipnorm": 0.1},
    "clipnorm": {"clipnorm": 0.1},
    "clipvalue": {"clipvalue": 0.01, "use_ema": True, "ema_momentum": 0.5},
    "accumulation": {"gradient_accumulation_steps": 2, "clipnorm": 0.1, "weight_decay": 0.1},
    "overwrite": {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2},
}


@only_tensorflow
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("is_scaled", [False, True], ids=["plain", "loss_scale"])
def test_the_optimizers_options_act_on_the_whole_gradient(name, is_scaled):
    def run():
        optimizer = optimizers.SGD(0.05, momentum=0.5, **OPTIONS[name])
        model = classifier(optimizers.LossScaleOptimizer(optimizer) if is_scaled else optimizer)
        return fitted(model, normal(36, 3), integers(10, 36))

    assert_same_on_several_devices(run)


HEADS = {
    "pairs": lambda: {"pair_loss": losses.SupCon(0.5), "angular_margin": 0, "adaptive_margin": 0.4},
    "memory": lambda: {"pair_loss": layers.CrossBatchMemory(losses.MultiSimilarity(beta=5), 20)},
    "sparse": lambda: {"sparse_updates": True, "sample_rate": 0.5, "seed": 1},
}


# With 14 examples, one of TensorFlow's three replicas gets nothing in the last step.
@pytest.mark.parametrize(("name", "count"), [("pairs", 14), ("memory", 19), ("sparse", 14)])
def test_a_short_last_batch_trains_validates_and_predicts(name, count):
    x, labels = normal(count, 3), integers(4, count)

    def run():
        model = classifier(**HEADS[name]())
        strangers = metrics.IdentityValidation(x[:7], [0, 0, 1, 1, 2, 2, 2], batch_size=4)
        options = {"validation_data": (x[:7], labels[:7]), "callbacks": [strangers]}
        return [*fitted(model, x, labels, **options), model.predict(x, 8, verbose=0)]

    assert_same_on_several_devices(run)


def test_a_gan_takes_a_dataset_whose_last_batch_is_short():
    import tensorflow as tf

    def run():
        model, real, *_ = problems.gan()
        model.compile(*(optimizers.SGD(0.05, global_clipnorm=0.5) for _ in range(2)))
        dataset = tf.data.Dataset.from_tensor_slices(real[:14]).batch(12)
        history = model.fit(dataset, epochs=2, shuffle=False, verbose=0).history
        return [model.get_weights(), history]

    assert_same_on_several_devices(run)


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX splits a model's centres")
def test_classes_are_added_to_split_centres():
    assert_same_on_several_devices(lambda: classifier().add_classes(3).head.centers.numpy()[:10])


def padded_language_model():
    tokens, labels = (keras.Input((5,), dtype="int32") for _ in range(2))
    embedding = keras.layers.Embedding(8, 4, "orthogonal")
    x = layers.RelativeAttention(2, 2, "rotary", dropout=0.2, seed=1)(embedding(tokens))
    head = layers.LinearSoftmaxHead(8, tied_to=embedding, ignore_class=0)
    ids = integers(8, 24, 6) * (np.arange(6) < np.arange(24)[:, None] % 12)
    options = {"loss": losses.Precomputed(), "metrics": [metrics.Perplexity()]}
    return (
        keras.Model([tokens, labels], head(x, labels)),
        [ids[:, :-1], ids[:, 1:]],
        ids[:, 1:],
        options,
    )


def summed_losses():
    _, x, labels, _ = problems.ohem()
    entropy = keras.losses.SparseCategoricalCrossentropy(True, ignore_class=255)
    parts = [losses.OHEMCrossEntropy(0.05, 4), losses.LovaszSoftmax(), entropy]
    model = keras.Sequential(
        [
            keras.Input((5, 2)),
            layers.GatedResidual(keras.layers.Dense(2), 0.1),
            keras.layers.Dense(3),
        ]
    )
    return model, x, labels, {"loss": losses.WeightedSum(parts)}


def heatmaps():
    model = keras.Sequential([keras.Input((6, 6, 2)), keras.layers.Dense(3)])
    parts = [losses.KeypointMSE(top_k=2), losses.LandmarkLoss(), losses.StyleLoss()]
    options = {"loss": losses.WeightedSum(parts, [1, 0.01, 1]), "metrics": [metrics.PCK(0.5)]}
    return model, normal(24, 6, 6, 2), normal(24, 6, 6, 3), options


@pytest.mark.parametrize("problem", [padded_language_model, summed_losses, heatmaps])
def test_losses_and_metrics_average_over_the_global_batch(problem):
    # Keras is in charge of these models, and on JAX it takes no short batch.
    count = 24 if BACKEND == "jax" else 14

    def run():
        model, *data, options = problem()
        model.compile(optimizers.SGD(0.1), **options)
        return fitted(model, *keras.tree.map_structure(lambda x: x[:count], data))

    assert_same_on_several_devices(run)

"""Centres that are split by class train, save and load as those on one device do."""

import dataclasses
import tracemalloc

import keras
import numpy as np
import pytest

import hornwork
from hornwork import layers, losses, models, training
from hornwork.models.objectives import sparse_head
from hornwork.ops import split_variables
from hornwork.ops.sampling import sample_classes
from hornwork.training import Runtime, checkpoints
from tests.support import BACKEND, assert_close, compiled, integers, normal, numpy
from tests.training.problems import RECIPE, distributed

pytestmark = pytest.mark.skipif(BACKEND != "jax", reason="only JAX splits the centres")

SPARSE = {"sample_rate": 0.25, "sparse_updates": True}


def classifier(classes, **options):
    keras.utils.set_random_seed(0)
    backbone = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4)])
    model = models.MarginClassifier(backbone, classes, scale=4.0, label_smoothing=0.1, **options)
    model.compile(keras.optimizers.AdamW(0.01, weight_decay=0.5, global_clipnorm=1.0))
    return model


def fit(model, classes):
    history = model.fit(normal(16, 3), integers(classes, 16), 4, shuffle=False, verbose=0).history
    return [*model.get_weights(), np.array(list(history.values()))]


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (5, {"sub_centers": 2}),  # The last device has no class.
        (5, SPARSE),  # In each step, some device has no sampled class.
        (203, {"sample_rate": 0.3, "angular_margin": 0, "adaptive_margin": 0.4}),
        (203, {"sub_centers": 3, **SPARSE}),
    ],
)
def test_a_plain_fit_gives_the_weights_of_one_device(classes, options, path, monkeypatch):
    monkeypatch.setattr(sparse_head, "FEWEST_SLOTS", 8)
    expected = fit(classifier(classes, **options), classes)
    with distributed((4,) if path == "dense" else (2, 2)):
        assert_close(fit(classifier(classes, **options), classes), expected)


@pytest.mark.parametrize("options", [{}, SPARSE])
def test_a_keras_file_goes_on_with_other_devices(options, tmp_path):
    def load(name):
        keras.utils.set_random_seed(1)  # Keras' files hold no random state.
        return hornwork.load(tmp_path / name)

    model = classifier(41, **options)
    fit(model, 41)
    model.save(tmp_path / "one.keras")
    expected = fit(load("one.keras"), 41)
    with distributed((4,)):
        split = load("one.keras")
    assert split.head.centers.value.addressable_shards[0].data.shape == (11, 4)
    split.save(tmp_path / "four.keras")
    assert_close(fit(load("four.keras"), 41), expected)
    with distributed((4,)):
        assert_close(fit(split, 41), expected)


def test_the_padding_does_not_show():
    with distributed((4,)):
        model = classifier(5)
        model.build((None, 3))
    assert model.head.centers.numpy().shape == (5, 4)
    model.head.centers.assign(normal(5, 4))
    assert_close(weights := model.get_weights(), [*weights[:2], normal(5, 4)])
    model.set_weights([2 * x for x in weights])
    assert_close(np.asarray(model.head.centers), 2 * normal(5, 4))


@pytest.mark.parametrize(("classes", "rows"), [(12, 3), (13, 13)])
def test_a_head_in_a_model_of_your_own_is_never_padded(classes, rows, path):
    def trained():
        keras.utils.set_random_seed(0)
        x, labels = keras.Input((4,)), keras.Input((), dtype="int32")
        head = layers.MarginSoftmaxHead(classes, scale=4.0, sample_rate=0.5)
        model = keras.Model([x, labels], head(x, labels))
        model.compile("sgd", losses.Precomputed())
        ids = integers(classes, 8)
        model.fit([normal(8, 4), ids], ids, batch_size=4, shuffle=False, verbose=0)
        return head.centers

    expected = trained().numpy()
    with distributed((4,)):
        centers = trained()
    assert centers.value.addressable_shards[0].data.shape == (rows, 4)
    assert_close(centers.numpy(), expected)


def test_an_eager_call_in_the_scope_gives_the_losses_of_one_device(path):
    def results():
        keras.utils.set_random_seed(0)
        x, labels = normal(6, 8), integers(8, 6)
        margin = layers.MarginSoftmaxHead(13, sample_rate=0.5)
        heads = margin(x, labels, training=True), layers.LinearSoftmaxHead(8)(x, labels)
        return numpy([*heads, losses.lovasz_softmax(labels, x), losses.triplet_loss(labels, x)])

    expected = results()
    with distributed((2, 2)):
        assert_close(results(), expected)


@pytest.mark.parametrize("budget", [100, 410, 670, 999])
def test_the_devices_shares_make_up_the_sample_of_one(budget):
    """At worst, all of a batch's classes are on one device."""

    def sample(labels):
        return sample_classes(labels, 1001, budget, keras.ops.array([budget, 0], "uint32"), 251)

    for labels in [np.arange(16), 1000 - np.arange(16), np.full(16, 300)]:
        classes, used, _ = compiled(sample)(labels)
        with distributed((4,)):
            shares, counts, places = compiled(sample)(labels)
        shares = shares.reshape(4, -1) + 251 * np.arange(4)[:, None]
        found = [x for share, count in zip(shares, counts, strict=True) for x in share[:count]]
        assert sorted(found) == sorted(set(classes[:used]))
        assert len(found) == budget
        assert shares.ravel()[places].tolist() == labels.tolist()


def test_large_sparse_centres_are_drawn_by_their_own_devices():
    """Keras compiles the initializer once the bytes times the devices reach 250 MB."""
    with distributed((4,)):
        model = models.MarginClassifier(keras.layers.Identity(), 260_001, **SPARSE)
        model.build((None, 64))
    centers = model.head.centers.numpy()
    assert centers.std() == pytest.approx(0.05, rel=0.01)
    assert len(np.unique(centers[:, :4], axis=0)) == 260_001


def test_a_plain_fit_can_follow_a_training_that_kept_an_average():
    with Runtime(devices=4).scope():
        model, x, y = (
            models.MarginClassifier(keras.layers.Dense(4), 9),
            normal(8, 3),
            integers(9, 8),
        )
        training.fit(model, x, y, recipe=dataclasses.replace(RECIPE, ema_momentum=0.5))
        before = model.head.centers.numpy()
        model.fit(x, y, verbose=0)
    assert (model.head.centers.numpy() != before).any()


def test_a_checkpoint_is_written_without_a_copy_of_the_centres(tmp_path, monkeypatch):
    monkeypatch.setattr(split_variables, "_BLOCK_BYTES", 2**18)
    peaks = []

    def start(*_, **__):
        tracemalloc.start()

    def stop(*_, **__):
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    watch = keras.callbacks.LambdaCallback(on_train_batch_end=start, on_train_end=stop)
    recipe = dataclasses.replace(RECIPE, ema_momentum=0.5)
    with Runtime(devices=4).scope():
        model = models.MarginClassifier(keras.layers.Identity(), 50_001)
        x, y = normal(8, 128), integers(50_001, 8)
        training.fit(model, x, y, recipe=recipe, run_dir=tmp_path, callbacks=[watch])
    (stored,) = checkpoints.latest(tmp_path / "checkpoints").arrays["model"].values()
    assert stored.shape == (50_001, 128)
    assert peaks[0] < stored.nbytes / 4
    assert_close(stored, model.head.centers.numpy())

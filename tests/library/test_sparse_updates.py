import keras
import numpy as np
import pytest
from keras import ops

import hornwork
from hornwork.layers import MarginSoftmaxHead
from hornwork.models import MarginClassifier
from hornwork.models.objectives import sparse_head
from hornwork.ops.sampling import sample_classes
from tests.support import BACKEND, assert_close, differentiate_layer, integers, normal

CLASSES, OPTIONS = 20, {"scale": 2.0, "sub_centers": 2, "label_smoothing": 0.1}


def sparse_model(optimizer, **options):
    model = MarginClassifier(
        keras.layers.Identity(), CLASSES, sparse_updates=True, sample_rate=0.25, **OPTIONS
    )
    model.compile(optimizer, **options)
    return model


def gradient_of_sample(centers, sampled, x, labels):
    """By a head that has the sampled classes and no others."""
    head = MarginSoftmaxHead(len(sampled), **OPTIONS)
    head.build(x.shape)
    head.centers.assign(centers[sampled].reshape(-1, 3))
    inputs = {"embeddings": x, "labels": np.searchsorted(sampled, labels).astype("int32")}
    losses, gradients = differentiate_layer(head, inputs, 1 / len(x))
    return losses.mean(), gradients["centers"].reshape(-1, 2, 3)


def momentum_step(gradient, states, step):
    states[0] = 0.9 * states[0] - 0.01 * gradient
    return states[0]


def adam_step(gradient, states, step):
    states[0] = 0.9 * states[0] + 0.1 * gradient
    states[1] = 0.999 * states[1] + 0.001 * gradient**2
    rate = 0.01 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return -rate * states[0] / (np.sqrt(states[1]) + 1e-7)


@pytest.mark.parametrize(
    ("name", "options", "rule", "path", "jit_compile"),
    [
        ("SGD", {"momentum": 0.9}, momentum_step, "dense", "auto"),
        ("AdamW", {}, adam_step, "tiled", BACKEND != "torch"),
    ],
)
def test_only_sampled_rows_and_their_state_move(name, options, rule, path, jit_compile, use_path):
    use_path(path)
    optimizer = getattr(keras.optimizers, name)(0.01, weight_decay=0.5, **options)
    model = sparse_model(optimizer, jit_compile=jit_compile)
    model.build((None, 3))
    expected = model.head.centers.numpy().reshape(CLASSES, 2, 3).copy()
    states = np.zeros((2, *expected.shape))
    # The second batch has more classes than the sample's share of 5.
    batches = [[7] * 7, [19, 0, 3, 3, 7, 12, 5], [7, 2, 2, 7, 2, 2, 2], [0, 1, 0, 0, 0, 0, 7]]
    for step, labels in enumerate(np.int32(batches), 1):
        x, before = normal(7, 3, seed=step), model.head.centers.numpy().copy()
        model.reset_metrics()
        logs = model.train_on_batch(x, labels, return_dict=True)
        has_moved = (model.head.centers.numpy() != before).reshape(CLASSES, -1).any(axis=1)
        sampled = np.flatnonzero(has_moved)
        assert len(sampled) == max(5, len(set(labels)))
        assert set(labels) <= set(sampled)

        loss, gradient = gradient_of_sample(expected, sampled, x, labels)
        own_states = states[:, sampled]
        expected[sampled] += rule(gradient, own_states, step) - 0.005 * expected[sampled]
        states[:, sampled] = own_states
        assert_close(logs["loss"], loss)
        assert_close(model.head.centers.numpy(), expected.reshape(-1, 3))


def test_a_saved_model_goes_on_as_it_would_have(precision, tmp_path):
    x, labels = normal(12, 3), integers(CLASSES, 12)
    model = sparse_model(keras.optimizers.Adam(0.01))
    model.fit(x, labels, batch_size=4, epochs=3, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = hornwork.load(tmp_path / "model.keras")
    # Keras' files hold no random state.
    for ours, theirs in zip(model.head.variables, loaded.head.variables, strict=True):
        if "seed" in ours.path:
            theirs.assign(ours.numpy())
    before = model.head.centers.numpy().copy()
    for each in (model, loaded):
        each.fit(x, labels, batch_size=4, shuffle=False, verbose=0)
    assert (model.head.centers.numpy() != before).any()
    assert_close(loaded.head.centers.numpy(), model.head.centers.numpy(), 1e-7)

    dense = MarginClassifier(keras.layers.Identity(), CLASSES, **OPTIONS)
    dense.build((None, 3))
    dense.head.centers.assign(model.head.centers.numpy())
    dense.compile("sgd")
    assert_close(*(np.array(each.evaluate(x, labels, verbose=0)) for each in (model, dense)))


def test_strata_keep_every_label_and_give_each_other_class_one_chance():
    labels, seeds = np.int32([16, 3, 4, 3]), keras.random.SeedGenerator(1)
    counts = np.zeros(17)
    for _ in range(300):
        sample = sample_classes(ops.array(labels), 17, 7, seeds)
        classes, used, places = map(ops.convert_to_numpy, sample)
        assert len(set(classes)) == used == 7
        assert classes[places].tolist() == labels.tolist()
        counts[classes] += 1
    # 4 of the 14 others are drawn, so a count's deviation is √(300 · 2/7 · 5/7) = 7.8.
    assert np.abs(np.delete(counts, labels) - 300 * 4 / 14).max() < 4 * 7.8


def test_a_bad_label_gives_nan():
    assert np.isnan(sparse_model("sgd").train_on_batch(normal(2, 3), np.int32([1, CLASSES]))[0])


def test_a_batch_past_the_slots_is_refused(monkeypatch):
    monkeypatch.setattr(sparse_head, "FEWEST_SLOTS", 6)
    with pytest.raises(ValueError, match="at most 6 examples"):
        sparse_model("sgd").train_on_batch(normal(7, 3), np.arange(7))


@pytest.mark.parametrize(
    ("optimizer", "named"),
    [
        (lambda: "rmsprop", "optimizer='RMSprop'"),
        (lambda: keras.optimizers.Adam(use_ema=True), "use_ema=True"),
        (lambda: keras.optimizers.SGD(gradient_accumulation_steps=2), "accumulation_steps=2"),
        (lambda: hornwork.training.ExactOptimizer(keras.optimizers.SGD(), accumulate=2), "late=2"),
    ],
)
def test_optimizers_that_would_mix_rows_are_refused(optimizer, named):
    with pytest.raises(ValueError, match=named):
        sparse_model(optimizer())


def test_uses_that_would_leave_the_centers_untrained_are_refused():
    with pytest.raises(ValueError, match=r"sample_rate=1\.0"):
        MarginClassifier(keras.layers.Identity(), 3, sparse_updates=True)
    model, x = sparse_model("sgd"), normal(2, 3)
    with pytest.raises(ValueError, match="learn only in `fit`"):
        model.compute_loss(x, np.arange(2), model(x))

import functools

import keras
import numpy as np
import pytest

from hornwork import layers, losses, models
from hornwork.ops.state import call_stateless
from tests.support import (
    assert_close,
    compiled,
    differentiate,
    integers,
    normal,
    reference,
    references,
)

LOSSES = {
    "semihard": losses.Triplet,
    "hard": functools.partial(losses.Triplet, mining="hard"),
    "supcon": losses.SupCon,
    "multi_similarity": losses.MultiSimilarity,
}
PEERS = LOSSES | {"unmined": functools.partial(losses.MultiSimilarity, epsilon=None)}


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("name", references("pairs"))
def test_pair_losses_match_the_peer(name):
    peer = reference("pairs", name)
    loss = functools.partial(PEERS[peer["kind"]](), peer["labels"])
    value, (gradient,) = differentiate(loss, [peer["embeddings"]])
    assert_close([value, gradient], [peer["loss"], peer["grad_embeddings"]])


@pytest.mark.parametrize("name", references("cross_batch_memory"))
def test_the_memory_matches_the_peer(name):
    peer = reference("cross_batch_memory", name)
    memory = layers.CrossBatchMemory(PEERS[peer["kind"]](), peer["size"])
    for step, (x, labels) in enumerate(zip(peer["embeddings"], peer["labels"], strict=True)):

        def loss(x, labels=labels):
            return losses.Precomputed()(labels, call_stateless(memory, x, labels, training=True))

        memory(x[::-1] + 1, labels)  # Validation leaves no trace.
        value, (gradient,) = differentiate(loss, [x])
        assert_close([value, gradient], [peer["loss"][step], peer["grad_embeddings"][step]])
        memory(x, labels, training=True)


def slow_multi_similarity(labels, x, anchors, alpha=2, beta=50, base=0.5, epsilon=0.1):
    """The mean loss of the first `anchors` rows."""
    x, total = unit(x.astype("float64")), 0
    for a in range(anchors):
        positives = [x[a] @ x[n] for n in range(len(x)) if n != a and labels[n] == labels[a]]
        negatives = [x[a] @ x[n] for n in range(len(x)) if labels[n] != labels[a]]
        hard_positives = [s for s in positives if s < max(negatives, default=-9) + epsilon]
        hard_negatives = [s for s in negatives if s > min(positives, default=9) - epsilon]
        total += np.log1p(sum(np.exp(-alpha * (s - base)) for s in hard_positives)) / alpha
        total += np.log1p(sum(np.exp(beta * (s - base)) for s in hard_negatives)) / beta
    return total / anchors


@pytest.mark.parametrize("sparse", [{}, {"sparse_updates": True, "sample_rate": 0.5}])
def test_the_classifiers_memory_on_paper(sparse, tmp_path):
    def reloaded(model):
        model.save(tmp_path / "model.keras")
        return keras.saving.load_model(tmp_path / "model.keras")

    def classifier(pair_loss):
        model = models.MarginClassifier(
            keras.layers.Identity(), 40, pair_loss=pair_loss, **sparse, seed=0
        )
        model.build((None, 3))
        model.head.centers.assign(normal(40, 3))
        model.compile(keras.optimizers.SGD(0.0))
        return model

    model, plain = (
        classifier(layers.CrossBatchMemory(losses.MultiSimilarity(), 10, 2)),
        classifier(None),
    )
    x, labels = normal(16, 3), 13 * integers(3, 16)
    for step, seen in enumerate([4, 4, 10, 10]):  # Two steps warm the memory up.
        batch, latest = slice(4 * step, 4 * step + 4), 4 * step + 3 - np.arange(seen)
        total, margin = (m.train_on_batch(x[batch], labels[batch])[0] for m in (model, plain))
        assert_close(total - margin, slow_multi_similarity(labels[latest], x[latest], 4), 1e-4)
        if step == 2:
            model, plain = map(reloaded, (model, plain))


def test_the_memory_keeps_nothing_that_overflowed_or_has_no_weight():
    memory, x = layers.CrossBatchMemory(losses.MultiSimilarity(), 8), normal(5, 3)
    labels = np.int32([0, 1, 0, 0, 1])
    first = np.concatenate([x[2:], [[np.inf] * 3, [1, 1, 1]]], dtype="float32")
    memory(first, labels[[2, 3, 4, 0, 0]], np.float32([1, 1, 1, 1, 0]), training=True)
    found = keras.ops.mean(memory(x[:2], labels[:2], training=True))
    assert_close(found, slow_multi_similarity(labels, x, 2), 1e-4)


def slow_semihard(labels, x, margin):
    x, by_anchor = unit(x), []
    for a, anchor in enumerate(x):
        distances = np.linalg.norm(x - anchor, axis=1)
        negatives, terms = distances[labels != labels[a]], []
        for p in np.flatnonzero((labels == labels[a]) & (np.arange(len(x)) != a)):
            farther = negatives[negatives > distances[p]]
            chosen = farther.min() if len(farther) else negatives.max()
            terms.append(max(distances[p] - chosen + margin, 0))
        by_anchor += [np.mean(terms)] if terms else []
    return np.mean(by_anchor)


@pytest.mark.parametrize("x", [normal(11, 3), np.eye(4, dtype="float32")[integers(4, 11)]])
def test_semihard_equals_a_loop_on_paper_even_with_ties(x):
    labels = np.int32([7, 7, 7, 7, 2, 2, 5, 9, 9, 9, 0])
    assert_close(compiled(losses.Triplet(0.5))(labels, x), slow_semihard(labels, x, 0.5), 1e-4)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("labels", [[0, 1, 2], [0], [2**24, 2**24 + 1, 5]])
def test_no_positive_gives_no_loss_and_no_gradient(kind, labels):
    loss = functools.partial(LOSSES[kind](), np.int32(labels))
    value, (gradient,) = differentiate(loss, [np.ones((len(labels), 2), "float32")])
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize("kind", ["semihard", "hard"])
def test_no_negative_gives_no_triplet(kind):
    assert compiled(LOSSES[kind](margin=5))(np.zeros(3, "int32"), normal(3, 2)) == 0


@pytest.mark.parametrize("kind", LOSSES)
def test_an_example_of_weight_0_is_in_no_pair(kind):
    labels, x, loss = np.int32([0, 0, 1, 1, 0]), normal(5, 3), compiled(LOSSES[kind]())
    x[-1] = np.nan
    assert_close(loss(labels, x, np.float32([1, 1, 1, 1, 0])), loss(labels[:-1], x[:-1]))


def test_adaface_on_paper(path):
    head = layers.MarginSoftmaxHead(5, angular_margin=0, scale=8.0, adaptive_margin=0.4)
    head.build((None, 3))
    labels, centers = integers(5, 6), unit(head.centers.numpy())

    def expected(x, quality):
        cosines, rows = unit(x) @ centers.T, np.arange(len(x))
        angles = np.clip(np.arccos(cosines[rows, labels]) - 0.4 * quality, 0, np.pi)
        cosines[rows, labels] = np.cos(angles) - (0.4 * quality + 0.4)
        return np.log(np.exp(8 * cosines).sum(axis=1)) - 8 * cosines[rows, labels]

    seen = []
    for x in (normal(6, 3), 3 * normal(6, 3, seed=1)):
        lengths = np.linalg.norm(x, axis=1)
        seen.append([lengths.mean(), lengths.std(ddof=1)])
        mean, deviation = np.average(seen, axis=0, weights=[0.99, 1][-len(seen) :])
        quality = np.clip((lengths - mean) / (deviation + 1e-3) / 3, -1, 1)
        assert_close(head(x, labels, training=True), expected(x, quality), 1e-4)
    assert_close(head(x, labels), expected(x, 0))


@pytest.mark.parametrize("sparse", [{}, {"sparse_updates": True, "sample_rate": 0.5}])
def test_the_classifier_shows_adaface_the_lengths_and_stores_its_pair_loss(sparse, tmp_path):
    options = {"angular_margin": 0, "adaptive_margin": 0.4, "pair_loss": losses.SupCon(0.5)}
    model = models.MarginClassifier(keras.layers.Identity(), 20, **options, **sparse)
    model.compile("sgd")
    x, labels = 5 * unit(normal(8, 3)), np.arange(8) % 4
    model.fit(x, labels, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(100 * loaded.head.adaptation.averages.numpy(), [5, 0, 1], 1e-4)
    assert_close(loaded.predict(x, verbose=0), x / 5)
    parts = keras.ops.mean(loaded.head(x, labels)), losses.supcon_loss(labels, x, 0.5)
    assert_close(loaded.evaluate(x, labels, verbose=0)[0], sum(parts))


def test_adaface_is_not_added_to_the_default_margin():
    with pytest.raises(ValueError, match="angular_margin=0"):
        layers.MarginSoftmaxHead(5, adaptive_margin=0.4)

import math

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import hornwork
from hornwork.layers import CosineClassifier, MarginSoftmaxHead
from hornwork.losses import ArcFace, CosFace, MarginSoftmax, margin_softmax
from hornwork.models import MarginClassifier
from tests.support import (
    assert_close,
    call_with,
    differentiate,
    differentiate_layer,
    integers,
    normal,
    numpy,
    reference,
    references,
)


def head_with(centers, sub_centers=1, **options):
    head = MarginSoftmaxHead(len(centers) // sub_centers, sub_centers=sub_centers, **options)
    head.build((None, centers.shape[1]))
    head.centers.assign(centers)
    return head


def assert_matches(peer, loss, d_embeddings, d_centers):
    tolerance = 2e-4 if peer["fallback"] == "easy" else 3e-5  # PaddleClas adds 1e-6 to sin² θ.
    assert_close(loss, peer["loss"], tolerance)
    if peer["true_gradient"]:
        assert_close(d_embeddings, peer["grad_embeddings"], tolerance)
        assert_close(d_centers, peer["grad_centres"], tolerance)


@pytest.mark.parametrize("name", references("margin"))
def test_classifier_and_loss_match_the_peer(name):
    peer = reference("margin", name)
    classifier = CosineClassifier(peer["num_classes"], peer["sub_centres"])
    classifier.build(peer["embeddings"].shape)
    if peer["kind"] == "cosface":
        loss = CosFace(peer["margin"], peer["scale"])
    else:
        loss = ArcFace(peer["margin"], peer["scale"], peer["fallback"] == "easy")
    value, gradients = differentiate(
        lambda x, centers: loss(peer["labels"], call_with(classifier, [centers], x)),
        [peer["embeddings"], peer["centres"]],
    )
    assert_matches(peer, value, *gradients)


@pytest.mark.parametrize("name", references("margin"))
def test_head_matches_the_peer(name, path):
    peer = reference("margin", name)
    is_angular = peer["kind"] == "arcface"
    head = head_with(
        peer["centres"],
        peer["sub_centres"],
        angular_margin=peer["margin"] * is_angular,
        cosine_margin=peer["margin"] * (not is_angular),
        scale=peer["scale"],
        easy_margin=peer["fallback"] == "easy",
    )
    inputs = {"embeddings": peer["embeddings"], "labels": peer["labels"]}
    losses, gradients = differentiate_layer(head, inputs, 1 / len(peer["labels"]))
    assert_matches(peer, losses.mean(), gradients["embeddings"], gradients["centers"])


def slow_loss(embedding, centers, label, sub_centers, smoothing):
    """Margins 0.4 and 0.1 at scale 10."""
    rows = [embedding @ x / np.linalg.norm(embedding) / np.linalg.norm(x) for x in centers]
    cosines = np.reshape(rows, (-1, sub_centers)).max(axis=1).astype(float)
    angle = math.acos(cosines[label]) + 0.4
    turned = math.cos(angle) if angle <= math.pi else cosines[label] - 0.4 * math.sin(0.4)
    cosines[label] = turned - 0.1
    logs = 10 * cosines - np.log(np.exp(10 * cosines).sum())
    return -(1 - smoothing) * logs[label] - smoothing * logs.mean()


@given(st.integers(1, 5), st.integers(1, 23), st.integers(1, 3), st.sampled_from([0.0, 0.2]))
def test_head_equals_a_loop_and_the_loss(use_path, batch, classes, sub_centers, smoothing):
    use_path("tiled")
    options = {
        "angular_margin": 0.4,
        "cosine_margin": 0.1,
        "scale": 10,
        "label_smoothing": smoothing,
    }
    x, centers, labels = (
        normal(batch, 4),
        normal(classes * sub_centers, 4, seed=1),
        integers(classes, batch),
    )
    head = head_with(centers, sub_centers, **options)
    weights = normal(batch)
    losses, gradients = differentiate_layer(head, {"embeddings": x, "labels": labels}, weights)
    expected = [
        slow_loss(a, centers, b, sub_centers, smoothing) for a, b in zip(x, labels, strict=True)
    ]
    assert_close(losses, expected)

    classifier, loss = (
        CosineClassifier(classes, sub_centers),
        MarginSoftmax(**options, reduction=None),
    )
    classifier.build(x.shape)
    dense = differentiate(
        lambda x, c: loss(labels, call_with(classifier, [c], x)), [x, centers], weights
    )
    assert_close([losses, [gradients["embeddings"], gradients["centers"]]], dense)


def test_extreme_embeddings_give_finite_losses_and_gradients(precision, path):
    centers = normal(6, 8)
    x = np.stack(
        [centers[0], -centers[1], np.zeros(8), centers[4] / np.linalg.norm(centers[4]) * 1000]
    )
    head, classifier, labels = head_with(centers), CosineClassifier(6), np.arange(4, dtype="int32")
    classifier.build(x.shape)
    for loss in (
        lambda x, c: call_with(head, [c], x, labels),
        lambda x, c: ArcFace()(labels, call_with(classifier, [c], x)),
    ):
        value, gradients = differentiate(loss, [ops.cast(x, head.compute_dtype), centers])
        assert all(np.isfinite(array).all() for array in (value, *gradients))


def target_logits(cosines, scale):
    """Against one rival of cosine 1, the loss is softplus(scale − logit)."""
    pairs = np.stack([cosines, np.ones_like(cosines)], axis=1)
    losses = numpy(margin_softmax(np.zeros(len(pairs)), pairs, 0.5, scale=scale))
    return scale - np.log(np.expm1(losses.astype(float)))


def test_target_logit_at_cosine_one():
    assert target_logits(np.ones(1), 64) == pytest.approx(64 * 0.8776, abs=0.01)


def test_target_logit_never_rises_with_the_angle():
    logits = target_logits(np.cos(np.radians(np.arange(181))), 1)
    assert (np.diff(logits) <= 0).all()
    assert logits[[130, 170]] == pytest.approx([-0.9314, -1.2245], abs=1e-4)


@pytest.mark.parametrize("label_dtype", ["int32", "float32"])
def test_gradient_lands_on_large_class_ids(precision, label_dtype):
    labels = np.array([257, 2049, 70000], label_dtype)
    _, (d_cosines,) = differentiate(
        lambda x: ArcFace()(labels, x), [np.zeros((3, 70001), "float32")]
    )
    assert np.argwhere(d_cosines < 0).tolist() == [[0, 257], [1, 2049], [2, 70000]]

    # Against the same embedding every time, a centre is pulled in only if it is a label's.
    head = head_with(np.tile([[0, 1]], (70001, 1)))
    x = ops.convert_to_tensor(np.tile([[1, 0]], (3, 1)), "float32")
    _, (d_centers,) = differentiate(
        lambda c: call_with(head, [c], x, labels), [head.centers.numpy()]
    )
    assert np.flatnonzero(d_centers[:, 0] < 0).tolist() == [257, 2049, 70000]


def test_bad_labels_give_nan_for_those_examples_only(path):
    labels = np.array([-1, 5, 1.5, 4], "float32")
    for losses in (
        margin_softmax(labels, np.zeros((4, 5))),
        MarginSoftmaxHead(5)(normal(4, 3), labels),
    ):
        assert np.isnan(numpy(losses)).tolist() == [True, True, True, False]


def test_padding_may_have_any_label():
    loss, labels = CosFace(0.0, reduction="sum"), np.array([[0, -100]])
    assert_close(loss(labels, np.zeros((1, 2, 2)), sample_weight=np.array([[1, 0]])), math.log(2))
    embed = keras.layers.Embedding(2, 2, embeddings_initializer="zeros", mask_zero=True)
    assert_close(loss(labels, embed(np.array([[1, 0]]))), math.log(2))
    model = MarginClassifier(keras.layers.Dense(2), 1)
    model.compile("sgd")
    assert model.evaluate(normal(2, 2), labels[0], sample_weight=np.array([1, 0]), verbose=0) == [
        0,
        1,
    ]


def test_labels_may_be_a_column_but_not_one_hot():
    cosines, labels = np.tanh(normal(3, 3)), np.arange(3)
    assert_close(ArcFace()(labels[:, None], cosines), ArcFace()(labels, cosines))
    with pytest.raises(ValueError, match=r"labels.shape=\(3, 3\)"):
        ArcFace()(np.eye(3), cosines)


@pytest.mark.parametrize(
    ("labels", "rate", "used"),
    [([3, 3, 17, 8, 0, 19, 8], 0.1, 5), ([3] * 12, 0.2, 4), ([3, 9], 0.5, 10)],
)
def test_sampling_keeps_every_label_and_fills_the_budget(labels, rate, used, path):
    labels, centers = np.array(labels, "int32"), normal(40, 4)
    options = {"scale": 2, "label_smoothing": 0.1}
    inputs = {"embeddings": normal(len(labels), 4), "labels": labels}
    head = head_with(centers, 2, sample_rate=rate, **options)
    losses, gradients = differentiate_layer(head, inputs, training=True)
    by_class = gradients["centers"].reshape(20, -1)
    sampled = np.flatnonzero(by_class.any(axis=1))
    assert len(sampled) == used
    assert set(labels) <= set(sampled)

    alone = head_with(centers.reshape(20, 2, 4)[sampled].reshape(-1, 4), 2, **options)
    expected = differentiate_layer(alone, {**inputs, "labels": np.searchsorted(sampled, labels)})
    assert_close([losses, by_class[sampled].reshape(-1, 4)], [expected[0], expected[1]["centers"]])
    assert_close(head(**inputs), head_with(centers, 2, **options)(**inputs))  # Not in evaluation.


def test_each_fit_step_samples_other_classes():
    model = MarginClassifier(keras.layers.Dense(4), 30, sample_rate=0.2, scale=2.0)
    model.build((None, 3))
    model.compile(keras.optimizers.SGD(0.1))
    before = model.head.centers.numpy()
    model.fit(normal(80, 3), np.zeros(80), batch_size=2, verbose=0)
    assert (model.head.centers.numpy() != before).any(axis=1).all()


def test_fit_moves_the_centers_which_survive_saving(precision, tmp_path):
    x, labels = normal(8, 5), integers(3, 8)
    backbone = keras.Sequential([keras.Input((5,)), keras.layers.Dense(4)])
    model = MarginClassifier(backbone, 3, scale=0.5, sub_centers=2, angular_margin=0.2)
    model.compile(keras.optimizers.SGD(0.1), auto_scale_loss=False)
    model.predict(x, verbose=0)
    before = model.head.centers.numpy()
    model.fit(x, labels, verbose=0)
    assert (model.head.centers.numpy() != before).any()

    model.save(tmp_path / "model.keras")
    loaded = hornwork.load(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.head.centers.numpy(), model.head.centers.numpy())
    assert loaded.evaluate(x, labels, verbose=0) == pytest.approx(
        model.evaluate(x, labels, verbose=0)
    )
    embeddings = loaded.predict(x, verbose=0)
    assert embeddings.dtype == "float32"
    assert_close(np.linalg.norm(embeddings, axis=1), np.ones(8))


def test_model_reports_weighted_loss_penalties_and_top1_without_the_margin():
    backbone = keras.layers.Dense(
        2,
        use_bias=False,
        kernel_initializer="identity",
        kernel_regularizer=keras.regularizers.L2(0.5),
    )
    model = MarginClassifier(backbone, 2, angular_margin=0.0, cosine_margin=0.5, scale=1.0)
    model.build((None, 2))
    model.head.centers.assign(np.eye(2))
    model.compile("sgd")
    x, labels = np.array([[0.8, 0.6]] * 4), np.array([0, 0, 0, 1])
    scores = model.evaluate(
        x, labels, sample_weight=np.array([1, 1, 0, 2.0]), return_dict=True, verbose=0
    )
    loss = (2 * math.log1p(math.exp(0.3)) + 2 * math.log1p(math.exp(0.7))) / 4 + 1
    assert scores == pytest.approx({"loss": loss, "top1": 2 / 3})  # Weight 0 is not counted.


@pytest.mark.parametrize("given", [{"loss": "mse"}, {"metrics": ["accuracy"]}])
def test_model_refuses_what_would_be_applied_to_embeddings(given):
    with pytest.raises(ValueError, match=f"without `{next(iter(given))}`"):
        MarginClassifier(keras.layers.Dense(2), 2).compile("sgd", **given)

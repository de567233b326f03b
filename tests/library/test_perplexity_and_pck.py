import keras
import numpy as np
import pytest

from hornwork import layers, losses, metrics
from tests.support import assert_close, integers, normal, numpy


def slow_perplexity(labels, logits, weights):
    total = 0
    for label, row, weight in zip(
        labels.ravel(), logits.reshape(labels.size, -1), weights.ravel(), strict=True
    ):
        if weight:
            total -= weight * np.log(np.exp(row[label]) / np.exp(row).sum())
    return np.exp(total / weights.sum())


def test_perplexity_on_paper_whatever_the_batches():
    labels, logits, weights = integers(5, 3, 4), normal(3, 4, 5), np.abs(normal(3, 4))
    labels[0, 1:] = -100
    expected = slow_perplexity(labels, logits, weights * (labels >= 0))
    for from_logits, y_pred in [(True, logits), (False, numpy(keras.ops.softmax(logits)))]:
        metric = metrics.Perplexity(-100, from_logits)
        metric.update_state(labels[:1], y_pred[:1], weights[:1])
        metric.update_state(labels[1:, :, None], y_pred[1:], weights[1:])
        assert_close(metric.result(), expected)
    assert np.isnan(numpy(metrics.Perplexity()(labels, logits)))


@pytest.mark.parametrize("is_head", [False, True])
def test_perplexity_in_compile_leaves_padding_out(is_head, precision, tmp_path):
    ids, next_ids = (keras.Input((None,), dtype="int32") for _ in range(2))
    embedding, head = (
        keras.layers.Embedding(5, 4, "orthogonal", mask_zero=True),
        layers.LinearSoftmaxHead(5),
    )
    model = keras.Model([ids, next_ids], head(embedding(ids), next_ids if is_head else None))
    loss = losses.Precomputed() if is_head else keras.losses.SparseCategoricalCrossentropy(True)
    metric = metrics.Perplexity(ignore_class=None if is_head else 0)
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=[metric])
    model.save(tmp_path / "model.keras")
    x, y, stop = integers(5, 3, 4), integers(5, 4, 3).T, keras.callbacks.EarlyStopping("perplexity")
    y = y if is_head else np.where(x > 0, np.maximum(y, 1), 0)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    history = loaded.fit([x, y], y, batch_size=2, callbacks=[stop], verbose=0).history
    assert_close(
        history["perplexity"][0], slow_perplexity(y, numpy(head(embedding(x))), x > 0), 0.01
    )
    assert stop.monitor_op(1.0, 2.0)


def slow_pck(true, predicted, threshold, length_of):
    hits = []
    for points, guesses in zip(true, predicted, strict=True):
        is_labelled = points[:, 2] > 0
        if length := length_of(points[:, :2], is_labelled):
            errors = np.linalg.norm(points[:, :2] - guesses, axis=1)
            hits += list(errors[is_labelled] <= threshold * length)
    return np.mean(hits)


@pytest.mark.parametrize(
    ("reference", "length_of"),
    [
        ("box", lambda x, seen: seen.any() and np.ptp(x[seen], axis=0).max()),
        ((0, 2), lambda x, seen: seen[0] and seen[2] and np.linalg.norm(x[0] - x[2])),
        (3.0, lambda x, seen: 3),
    ],
)
def test_pck_on_paper(reference, length_of):
    true = np.concatenate([2 * normal(9, 5, 2), integers(3, 9, 5, 1)], axis=-1)
    true[0, :, 2], true[1, 1:, 2] = 0, 0
    predicted, is_labelled = true[..., :2] + normal(9, 5, 2, seed=1), true[..., 2] > 0
    expected = slow_pck(true, predicted, 0.4, length_of)
    assert 0.2 < expected < 0.9
    with_nans = np.where(is_labelled[..., None], true[..., :2], np.nan)
    for y_true, weights in [(true, None), (true[..., :2], is_labelled), (with_nans, None)]:
        metric = metrics.PCK.from_config(metrics.PCK(0.4, reference).get_config())
        assert_close(metric(y_true, predicted, weights), expected)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_pck_of_heatmaps_in_compile(data_format, precision):
    true = np.float32([[[4, 4], [14, 6], [9, 9], [5, 8]]] * 2)
    predicted = true + np.float32([[0, 1.5], [0, 2.5], [1, 1], [0, 0]])  # The reach is 2.
    encoder = layers.HeatmapEncoder(16, 20, data_format=data_format)
    y, x = numpy([encoder(true, np.float32([[1, 1, 1, 0]] * 2)), encoder(predicted)])
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Rescaling(1.0)])
    model.compile(loss="mse", metrics=[metrics.PCK(data_format=data_format)])
    assert model.evaluate(x, y, verbose=0)[1] == pytest.approx(2 / 3)


@pytest.mark.parametrize("reference", ["torso", 0, (1, 1), (0, 1, 2), (0, 5)])
def test_a_bad_reference_is_refused(reference):
    with pytest.raises(ValueError, match="`reference` must be"):
        metrics.PCK(reference=reference)(normal(1, 3, 2), normal(1, 3, 2))

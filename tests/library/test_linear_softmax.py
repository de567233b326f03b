import keras
import numpy as np
import pytest
from keras import ops

from hornwork.layers import LinearSoftmaxHead
from hornwork.losses import Precomputed
from tests.support import (
    assert_close,
    compiled,
    differentiate,
    differentiate_layer,
    integers,
    normal,
    randomize,
)


@pytest.mark.parametrize("weights", [np.full((2, 4), 0.25), normal(2, 4)], ids=["even", "uneven"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_losses_and_gradients_match_the_peer_in_keras(weights, is_tied, path):
    x, labels = normal(2, 4, 3), integers(5, 2, 4)
    labels[0, 2:] = -100
    tied_to = keras.layers.Embedding(5, 3) if is_tied else None
    head = LinearSoftmaxHead(5, tied_to=tied_to, ignore_class=-100, label_smoothing=0.2)
    head.build(x.shape)
    by_name = {weight.name: weight.numpy() for weight in randomize(head).weights}
    kernel = by_name["embeddings"].T if is_tied else by_name["kernel"]

    def plain(x, kernel, bias):
        targets, logits = np.eye(5, dtype="float32")[labels % 5], ops.matmul(x, kernel) + bias
        losses = keras.losses.categorical_crossentropy(targets, logits, True, label_smoothing=0.2)
        return ops.where(labels >= 0, losses, 0.0)

    expected, (d_x, d_kernel, d_bias) = differentiate(plain, [x, kernel, by_name["bias"]], weights)
    losses, gradients = differentiate_layer(head, {"features": x, "labels": labels}, weights)
    gradients = {name.rpartition("/")[2]: value for name, value in gradients.items()}
    own_kernel = gradients["embeddings"].T if is_tied else gradients["kernel"]
    assert_close(
        [losses, gradients["features"], own_kernel, gradients["bias"]],
        [expected, d_x, d_kernel, d_bias],
    )
    assert_close(compiled(head)(x), x @ kernel + by_name["bias"])


def test_masked_tokens_may_hold_anything_and_other_labels_may_not(path):
    head, x = LinearSoftmaxHead(4), np.zeros((1, 3, 2), "float32")
    x[0, 2] = np.nan
    inputs = {"labels": np.int32([[1, 4, 9]]), "features_mask": np.array([[True, True, False]])}
    losses, gradients = differentiate_layer(head, {"features": x, **inputs})
    np.testing.assert_allclose(losses, [[np.log(4), np.nan, 0]], rtol=1e-6)
    assert all(np.isfinite(x).all() for x in gradients.values())


def language_model(**options):
    tokens, labels = (keras.Input((None,), dtype="int32") for _ in range(2))
    embedding = keras.layers.Embedding(6, 8, "orthogonal")
    head = LinearSoftmaxHead(6, tied_to=embedding, **options)
    model = keras.Model([tokens, labels], head(embedding(tokens), labels))
    model.compile(keras.optimizers.SGD(0.1), Precomputed())
    return model, embedding


def test_ignored_labels_leave_the_mean_as_for_the_peer_in_keras(path):
    (model, embedding), ids = language_model(ignore_class=-100), integers(6, 3, 5)
    labels, table = np.where(np.tri(3, 5, dtype=bool), ids[::-1], -100), embedding.get_weights()[0]
    peer = keras.losses.SparseCategoricalCrossentropy(True, ignore_class=-100)
    expected, (gradient,) = differentiate(
        lambda table: peer(labels, ops.matmul(ops.take(table, ids, axis=0), ops.transpose(table))),
        [table],
    )
    assert_close(np.float32(model.train_on_batch([ids, labels], labels)), expected)
    assert_close(embedding.get_weights()[0], table - 0.1 * gradient)


@pytest.mark.parametrize(("mode", "tolerance"), [("int8", 0.01), ("int4", 0.1)])
@pytest.mark.filterwarnings("ignore:.*quantize")
def test_a_tied_head_reads_a_quantized_table_with_its_scales(mode, tolerance, tmp_path):
    (model, _), inputs = language_model(), [integers(6, 2, 5)] * 2
    expected = model(inputs)
    model.quantize(mode)
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        assert_close(each.predict_on_batch(inputs), expected, tolerance)


@pytest.mark.parametrize(
    "copy", [keras.models.clone_model, lambda x: keras.Model.from_config(x.get_config())]
)
def test_a_copy_is_tied_to_its_own_embedding(copy):
    (model, embedding), inputs = language_model(), [integers(6, 2, 5)] * 2
    clone = copy(model)
    assert clone.layers[-1].tied_to is clone.get_layer(embedding.name) is not embedding
    clone.set_weights(model.get_weights())
    assert_close(clone(inputs), model(inputs))


def test_a_stored_head_with_a_table_of_its_own_keeps_it(tmp_path):
    config = language_model()[0].get_config()
    del config["layers"][-1]["config"]["ties_by_name"]  # As in a copy that was stored untied.
    untied = keras.Model.from_config(config)
    untied.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.weights) == 3
    assert_close(loaded.get_weights(), untied.get_weights())


def test_a_tied_head_trains_and_loads_tied(tmp_path, use_path):
    use_path("tiled")
    tokens, labels = (keras.Input((None,), dtype="int32") for _ in range(2))
    embedding = keras.layers.Embedding(6, 8, mask_zero=True)
    head = LinearSoftmaxHead(6, use_bias=False, tied_to=embedding)
    model = keras.Model([tokens, labels], head(embedding(tokens), labels))
    model.compile(keras.optimizers.Adam(0.1), Precomputed())
    ids = integers(6, 4, 5)
    history = model.fit([ids, ids], ids, epochs=20, verbose=0).history["loss"]
    assert history[0] == pytest.approx(np.log(6), abs=0.05)  # Padding is not in the mean.
    assert history[-1] < 0.1
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.weights) == 1
    assert_close(loaded.predict_on_batch([ids, ids]), model.predict_on_batch([ids, ids]))

import keras
import numpy as np
import pytest
from keras import ops

from hornwork.layers import LinearSoftmaxHead
from hornwork.losses import Precomputed
from hornwork.ops.backends import native
from tests.support import (
    BACKEND,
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


@pytest.mark.skipif(BACKEND != "torch", reason="the others cannot differentiate the loop at all")
def test_a_second_derivative_of_the_tiles_is_not_wrong_in_silence(use_path):
    use_path("tiled")
    head, labels = LinearSoftmaxHead(5), integers(5, 4)
    head.build((None, 3))
    _, (second,) = differentiate(
        lambda x: native.input_gradient(lambda x: head(x, labels), x) ** 2, [normal(4, 3)]
    )
    assert np.isnan(second).all()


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

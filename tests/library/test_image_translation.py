"""Layer-instance normalisation, class-activation attention and the style loss."""

import keras
import numpy as np
import pytest

from hornwork import layers, losses
from tests.support import (
    assert_close,
    assign,
    differentiate_layer,
    normal,
    numpy,
    randomize,
    reference,
    symbolic,
    tensors,
)


@pytest.mark.parametrize(
    ("name", "cls", "inputs"),
    [
        ("iln", layers.LayerInstanceNormalization, ["x"]),
        ("adailn", layers.AdaptiveLayerInstanceNormalization, ["x", "gamma", "beta"]),
    ],
)
def test_normalization_equals_the_authors(name, cls, inputs):
    peer, layer = reference("adalin", name), cls()
    inputs = {x: peer[x] for x in inputs}
    layer(**symbolic(inputs))
    assign(layer, peer)
    output, gradients = differentiate_layer(layer, inputs, peer["cotangent"])
    assert_close(output, peer["output"])
    assert_close(gradients, {x: peer[f"grad_{x}"] for x in ("x", "rho", "gamma", "beta")})


def test_rho_stays_in_the_unit_interval():
    model = keras.Sequential([layers.LayerInstanceNormalization(0.5)])
    model.compile(keras.optimizers.SGD(1e4), "mse")
    model.train_on_batch(normal(2, 3, 8), normal(2, 3, 8, seed=1))
    assert set(model.layers[0].rho.numpy()) == {0, 1}


def test_normalization_of_large_halves_and_of_one_pixel():
    layer = layers.LayerInstanceNormalization(1.0, dtype="mixed_float16")
    assert_close(layer(np.float16([[[-6e4], [0], [6e4]]])), [[[-1], [0], [1]]], 1e-3)
    assert_close(layer(np.float16([[[5]]])), [[[0]]])


def test_attention_equals_its_steps_one_by_one():
    layer, x = layers.ClassActivationAttention(), normal(2, 3, 4, 5)
    layer.build(x.shape)
    of_mean, of_max, kernel, bias = randomize(layer).get_weights()
    weighted = np.concatenate([x * of_mean[:, 0], x * of_max[:, 0]], axis=-1)
    logits = np.hstack([x.mean((1, 2)) @ of_mean, x.max((1, 2)) @ of_max])
    expected = np.maximum(weighted @ kernel + bias, 0), logits
    assert_close(layer(tensors(x), return_logits=True), expected)


def test_style_loss_equals_a_loop_and_ignores_where_things_are():
    style, features = normal(1, 3, 2, 4), normal(2, 5, 3, 4)

    def gram(x):
        return np.mean([np.outer(pixel, pixel) for row in x for pixel in row], axis=0)

    expected = np.array([np.mean((gram(x) - gram(style[0])) ** 2) for x in features])
    assert_close(losses.style_loss(style, features), expected)
    relative = expected / np.mean(gram(style[0]) ** 2)
    assert_close(losses.style_loss(style, features, relative=True), relative)
    assert_close(losses.style_loss(style, style[:, ::-1].copy()), [0])
    halves = (200 * features).astype("float16")
    assert np.isfinite(numpy(losses.style_loss(style, halves))).all()
    with pytest.raises(ValueError, match="style"):
        losses.style_loss(normal(3, 3, 2, 4), features)

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hornwork.layers import NonLocal
from hornwork.ops.kernels.linear_attention import dot_product_mean, rectified_sum_mean
from tests.support import (
    assert_close,
    assign,
    compiled,
    differentiate,
    differentiate_layer,
    normal,
    numpy,
    randomize,
    reference,
    references,
)

MODES = ["gaussian", "embedded_gaussian", "dot_product", "concatenation"]
PEER_NAMES = {"query": "theta", "key": "phi", "value": "g", "output": "out", "concat": "concat"}


@pytest.mark.parametrize("name", references("non_local"))
def test_matches_the_peer(name, path):
    peer = reference("non_local", name)
    layer = NonLocal(peer["mode"], peer["reduction"], peer["sub_sample"], peer["use_scale"])
    layer.build(peer["x"].shape)
    kinds = ("kernel", "bias")
    assign(layer, {f"{a}_{k}": peer.get(f"{b}_{k}") for a, b in PEER_NAMES.items() for k in kinds})
    output, gradients = differentiate_layer(layer, {"x": peer["x"]}, peer["cotangent"])
    assert_close([output, gradients["x"]], [peer["output"], peer["grad_x"]])


@pytest.mark.parametrize("norm", [None, "batch", "layer"])
def test_starts_as_the_identity_but_can_learn(norm):
    x = normal(2, 3, 3, 4)
    layer = NonLocal(norm=norm)
    output, gradients = differentiate_layer(
        layer, {"x": x}, normal(*x.shape, seed=1), training=True
    )
    np.testing.assert_array_equal(output, x)
    assert np.abs(gradients["output_norm/gamma" if norm else "output_kernel"]).min() > 0


@pytest.mark.parametrize("mode", MODES)
def test_large_float16_activations_stay_finite(mode, path):
    layer = NonLocal(mode, dtype="mixed_float16")
    x = np.abs(normal(1, 7, 16)) * (200 if "gaussian" in mode else 10)  # x · x is past 65,504.
    assert np.isfinite(numpy(layer(x))).all()


@given(st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_sorted_rectified_sum_equals_the_double_sum(use_path, queries, keys, with_ties):
    use_path("tiled")
    a, b, values = normal(2, queries), normal(2, keys, seed=1), normal(2, keys, 3)
    if with_ties:
        a, b = np.round(a) + 0, np.round(b) + 0
    cotangent = normal(2, queries, 3, seed=2)
    sums = a[:, :, None] + b[:, None]
    weights = np.maximum(sums, 0) / keys
    d_sums = (sums > 0) * (cotangent @ values.transpose(0, 2, 1)) / keys
    expected = [d_sums.sum(axis=2), d_sums.sum(axis=1), weights.transpose(0, 2, 1) @ cotangent]
    assert_close(
        differentiate(rectified_sum_mean, [a, b, values], cotangent), [weights @ values, expected]
    )


def test_bad_shapes_are_named():
    with pytest.raises(ValueError, match=r"x.shape=\(2, 4\)"):
        NonLocal()(keras.ops.ones((2, 4)))
    with pytest.raises(ValueError, match=r"axes=\(1, 4\)"):
        NonLocal(sub_sample=True)(keras.ops.ones((2, 1, 4, 4)))


@pytest.mark.parametrize("length", [2, 8])
def test_dot_products_past_the_range_of_float16_are_kept(length):
    queries, keys, values = (np.full((1, length, 4), x) for x in (2**-10, 2**10, 2**10))
    if length == 2:  # The scores come first.
        queries, values = values, queries
    halves = (keras.ops.cast(x, "float16") for x in (queries, keys, values))
    assert_close(dot_product_mean(*halves), np.full((1, length, 4), 2.0**12), 1e-3)


@pytest.mark.parametrize("norm", [None, "batch"])
def test_channels_first_takes_the_same_weights(norm):
    last, first = NonLocal(norm=norm), NonLocal(norm=norm, data_format="channels_first")
    x = normal(2, 3, 5, 4)
    last.build(x.shape)
    first.build((2, 4, 3, 5))
    first.set_weights(randomize(last).get_weights())
    assert_close(compiled(first)(np.moveaxis(x, -1, 1)), np.moveaxis(compiled(last)(x), -1, 1))


@pytest.mark.parametrize("mode", ["gaussian", "embedded_gaussian", "dot_product", "concatenation"])
@pytest.mark.parametrize("sub_sample", [False, True])
def test_padding_changes_nothing(mode, sub_sample, path):
    layers = [
        keras.layers.Embedding(9, 4, mask_zero=True),
        NonLocal(mode, sub_sample=sub_sample),
        keras.layers.GlobalAveragePooling1D(),
    ]
    model = compiled(randomize(keras.Sequential([keras.Input((None,), dtype="int32"), *layers])))
    assert_close(model(np.int32([[3, 1, 2, 5, 4, 0, 0, 0]])), model(np.int32([[3, 1, 2, 5, 4]])))

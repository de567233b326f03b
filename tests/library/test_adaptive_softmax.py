import keras
import numpy as np
import pytest

from hornwork.layers import AdaptiveSoftmax
from tests.support import (
    assert_close,
    assign,
    compiled,
    differentiate_layer,
    normal,
    reference,
    references,
)


@pytest.mark.parametrize("name", references("adaptive_softmax"))
def test_matches_the_peer(name, path):
    peer = reference("adaptive_softmax", name)
    layer = AdaptiveSoftmax(
        peer["num_classes"], peer["cutoffs"], peer["div_value"], "head_bias" in peer
    )
    layer.build(peer["x"].shape)
    assign(layer, peer)
    output, gradients = differentiate_layer(layer, {"x": peer["x"]}, peer["cotangent"])
    assert_close([output, gradients["x"]], [peer["output"], peer["grad_x"]])
    inputs = {"x": peer["x"], "labels": peer["labels"]}
    losses, gradients = differentiate_layer(layer, inputs, 1 / len(peer["labels"]))
    assert_close([losses, gradients["x"]], [-peer["target_log_prob"], peer["grad_x_loss"]])


@pytest.mark.parametrize("cutoffs", [[], [4, 8]])
def test_probabilities_sum_to_one_and_losses_keep_their_order(cutoffs, path):
    layer, x = AdaptiveSoftmax(10, cutoffs), normal(2, 3, 16)
    layer.build(x.shape)
    logs, losses = compiled(layer)(x), compiled(layer)
    assert_close(np.exp(logs).sum(axis=-1), np.ones((2, 3)))
    for labels in np.array([[[9, 0, 5], [3, 8, 4]], [[3, 0, 2], [1, 1, 0]]], "int32"):
        assert_close(losses(x, labels), -np.take_along_axis(logs, labels[..., None], -1)[..., 0])


def test_padding_costs_nothing_and_a_bad_label_gives_nan():
    layer, embed = AdaptiveSoftmax(10, [4]), keras.layers.Embedding(5, 8, mask_zero=True)
    losses = keras.ops.convert_to_numpy(
        layer(embed(np.array([[1, 2, 0]])), np.array([[7, 10, -100]]))
    )
    assert losses[0, 0] > 0
    np.testing.assert_array_equal(losses[0, 1:], [np.nan, 0])

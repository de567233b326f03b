import keras
import numpy as np
import pytest

from hornwork import layers
from tests.support import assert_close, differentiate_layer, numpy, tensors


def doubling(kernel, bias, **options):
    layer = layers.GatedResidual(keras.layers.Rescaling(2.0), seed=0, **options)
    layer.build((None, 1))
    layer.gate_kernel.assign([kernel])
    layer.gate_bias.assign(bias)
    return layer


@pytest.mark.parametrize(
    ("x", "expected", "gate"), [([1, -1], [3, -1], [1, 0]), ([-1, -2], [-1, -2], [0, 0])]
)
def test_each_example_takes_or_skips_the_block(x, expected, gate):
    outputs, gates = doubling(1.0, 0.0)(tensors(np.float32(x)[:, None]), return_gate=True)
    assert_close([outputs[:, 0], gates], [np.array(expected), np.array(gate)])


def test_in_training_the_gate_is_drawn_and_has_its_chances_gradient():
    layer, x = doubling(0.0, np.log(3), alpha=0.1), np.ones((2000, 1), "float32")
    outputs = numpy(layer(tensors(x), training=True))
    assert set(outputs.ravel()) == {1, 3}
    assert (outputs == 3).mean() == pytest.approx(0.75, abs=0.04)
    assert_close(layer.losses[0], 0.1 * 0.75)
    gradients = differentiate_layer(layer, {"x": x[:4]}, training=True)[1]
    assert_close(gradients["gate_bias"], 4 * 2 * 0.75 * 0.25)


def test_the_penalty_closes_only_a_block_that_is_of_no_use():
    x = np.float32([[1], [-1]] * 32)
    model = keras.Sequential([doubling(0.0, 3.0, alpha=0.5)])
    model.compile(keras.optimizers.Adam(0.3), "mse")
    # The block helps the positive examples. For the others, either choice is as wrong.
    model.fit(x, 3 * x, sample_weight=(x[:, 0] > 0).astype("float32"), epochs=30, verbose=0)
    assert_close(model.layers[0](tensors(x[:2]), return_gate=True)[1], [1, 0])


def test_a_block_of_another_shape_needs_a_shortcut():
    with pytest.raises(ValueError, match=r"block\(x\)"):
        layers.GatedResidual(keras.layers.Dense(1)).build((None, 3))

import numpy as np

from hornwork.losses import SoftCrossEntropy
from tests.support import assert_close, differentiate


def test_value_and_gradient_worked_out_on_paper():
    # At temperature 2 the target is (3/4, 1/4, 0) and the prediction (1/3, 2/3, 0).
    target, logits = np.array([[[np.log(9), 0, -np.inf]], [[0, np.log(4), -np.inf]]], "float32")
    value, (d_target, d_logits) = differentiate(SoftCrossEntropy(temperature=2), [target, logits])
    assert_close(value, -0.75 * np.log(1 / 3) - 0.25 * np.log(2 / 3))
    assert_close(d_logits, np.array([[1 / 3 - 3 / 4, 2 / 3 - 1 / 4, 0]]) / 2)
    assert not d_target.any()

import json

import numpy as np
import pytest

from tests.support import BACKEND, python


@pytest.mark.skipif(BACKEND == "torch", reason="torch has no logical devices")
def test_two_devices_train_as_one_does():
    results = json.loads(python("-m", "tests.library.replicas").stdout)
    assert len(results) == 4
    for name, (one, two) in results.items():
        np.testing.assert_allclose(two, one, atol=1e-5, equal_nan=False, err_msg=name)

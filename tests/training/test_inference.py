import cv2
import keras
import numpy as np
import pytest

from hornwork.training import inference
from tests.support import BACKEND


def seen(count, batch_size, **by):
    """The rows that the function is given, after a check of what is collected."""
    calls = []

    def function(rows):
        calls.append(rows.tolist())
        return {"twice": 2 * rows, "pair": (rows[:, None].astype("float16"),)}

    outputs = inference.collect(function, count, batch_size, **by)
    assert outputs["twice"].tolist() == list(range(0, 2 * count, 2))
    assert (outputs["pair"][0].shape, outputs["pair"][0].dtype) == ((count, 1), "float32")
    return calls


def test_repeats_fill_the_last_batch_and_are_dropped():
    assert seen(5, 3) == [[0, 1, 2], [3, 4, 3]]
    assert seen(2, 3) == [[0, 1]]


def test_batches_go_by_length_and_never_mix_groups():
    assert seen(5, 2, lengths=[9, 1, 8, 1, 2]) == [[1, 3], [4, 2], [0]]
    assert seen(5, 2, groups="abaab") == [[0, 2], [3], [1, 4]]


def test_items_of_any_shape_come_back_in_order():
    items = inference.collect(lambda rows: (np.ones(n) for n in rows), 3, 2, lengths=[2, 1, 0])
    assert [x.shape for x in items] == [(0,), (1,), (2,)]


@pytest.mark.skipif(BACKEND != "tensorflow", reason="It is about TensorFlow's oneDNN.")
@pytest.mark.parametrize(("features", "rows"), [({"AVX2"}, 2), ({"AVX2", "AVX512F"}, 1)])
def test_one_image_goes_as_two_where_that_is_faster(features, rows, monkeypatch):
    monkeypatch.setattr(
        cv2, "checkHardwareSupport", {11: "AVX2" in features, 13: "AVX512F" in features}.get
    )
    counting = keras.layers.Lambda(lambda x: x * 0 + x.shape[0])
    assert inference.forward(counting, np.zeros((1, 1, 1, 1), "float32")).ravel().tolist() == [rows]

"""Every piece that takes images follows Keras' setting for where their channels are."""

import keras
import numpy as np
import pytest

from hornwork import layers
from tests.library.cases import IMAGE_CASES
from tests.support import assert_close, numpy, randomize, symbolic, tensors

IMAGES = ("x", "features", "heatmaps", "y_true", "y_pred")
LAST = [case for case in IMAGE_CASES if "data_format" not in case.options]
every_case = pytest.mark.parametrize("case", LAST, ids=lambda case: case.name)


@pytest.fixture
def set_channels_first():
    yield lambda: keras.config.set_image_data_format("channels_first")
    keras.config.set_image_data_format("channels_last")


@every_case
def test_channels_first_gives_the_same_numbers(case, set_channels_first):
    inputs = case.inputs(2, 5)
    expected = numpy(case.create()(**tensors(inputs)))
    set_channels_first()
    inputs = {name: np.moveaxis(x, -1, 1) if name in IMAGES else x for name, x in inputs.items()}
    piece = case.construct()
    if not (case.is_loss or case.cls is layers.HeatmapDecoder):
        expected = np.moveaxis(expected, -1, 1)
    if not case.is_loss:
        assert piece(**symbolic(inputs)).shape == expected.shape
        randomize(piece)
    assert_close(piece(**tensors(inputs)), expected)


@every_case
def test_a_stored_piece_keeps_its_format(case, set_channels_first):
    config = case.construct().get_config()
    set_channels_first()
    assert case.cls.from_config(case.construct().get_config()).data_format == "channels_first"
    assert case.cls.from_config(dict(config)).data_format == "channels_last"
    del config["data_format"]
    assert case.cls.from_config(config).data_format == "channels_last"
    with pytest.raises(ValueError, match="data_format='NCHW'"):
        case.construct(data_format="NCHW")

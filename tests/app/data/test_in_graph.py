"""A SavedModel decodes a file as training does."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

from hornwork.data.images import decoding, in_graph
from tests.app.examples import encoded, noise

decode = tf.function(in_graph.decode, [tf.TensorSpec((), tf.string)])


@pytest.mark.parametrize("kind", ["jpeg", "png"])
@pytest.mark.parametrize("byte_order", "<>")
def test_exifs_rotation_is_undone_as_pillow_does(kind, byte_order, save):
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = byte_order
        exif.update({ExifTags.Base.Make: "Maker", ExifTags.Base.Orientation: orientation})
        content = encoded(noise(9, 17, 3), kind, exif=exif)
        np.testing.assert_equal(decode(content).numpy(), decoding.decode(save("a", content)))


@pytest.mark.parametrize(
    ("image", "kind", "options"),
    [
        *((noise(9, 5, 4).convert(x), "png", {}) for x in ("RGBA", "LA", "L", "1", "P")),
        *((noise(9, 5, 3).quantize(4), "png", x) for x in ({}, {"transparency": 1})),
        (Image.fromarray(np.arange(45, dtype=np.uint16).reshape(9, 5) * 1400), "png", {}),
        (noise(9, 5), "jpeg", {"progressive": True, "exif": b"Exif\0\0MM\0*\xff\xff\xff\xff"}),
        (noise(9, 5, 3).convert("CMYK"), "jpeg", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_other_modes_become_pillows_rgb(image, kind, options, save):
    content = encoded(image, kind, **options)
    expected = decoding.decode(save("a", content)).astype(int)
    assert np.abs(decode(content).numpy() - expected).max() <= 1


def test_other_files_and_huge_ones_are_refused():
    png = encoded(noise(2, 2))
    for content, problem in [
        (b"", "not a JPEG or PNG"),
        (encoded(noise(2, 2), "gif"), "not a JPEG or PNG"),
        (png[:16] + (10_000).to_bytes(4) * 2 + png[24:], "over 80,000,000 pixels"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=problem):
            decode(content)

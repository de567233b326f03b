"""The functions of a SavedModel that take files, or give names."""

import io
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import hornwork
from tests.app.examples import encoded, noise, served
from tests.support import assert_close

IMAGES = [noise(16, 9, 3), noise(7, 20, 3)]
FILES = tf.constant([encoded(x) for x in IMAGES])


@pytest.mark.parametrize(
    "name",
    ["identify", "classify", "segment", "keypoints", "translate_images", "stylize", "detect_text"],
)
def test_files_of_any_sizes_give_what_their_pixels_do(name, runs):
    model = served(runs(name))
    (results,) = model.signatures["serve_encoded"](image_bytes=FILES).values()
    for index, (image, result) in enumerate(zip(IMAGES, results.numpy(), strict=True)):
        expected = model.serve(np.array(image)[None]).numpy()[0]
        filled = np.pad(expected, [(0, x) for x in np.subtract(result.shape, expected.shape)])
        assert_close(result, filled, 1e-4)
        if name in ("segment", "translate_images", "stylize"):
            png = Image.open(io.BytesIO(model.serve_png(FILES)["png_bytes"][index].numpy()))
            np.testing.assert_equal(
                np.array(png), expected.argmax(-1) if png.mode == "L" else expected
            )


@pytest.mark.parametrize("name", ["classify", "classify_text"])
def test_top_classes_are_those_of_predict(name, runs, save):
    given = save("a.png", FILES[0].numpy()) if name == "classify" else "it the it"
    (record,) = hornwork.predict(runs(name), given)
    model = served(runs(name))
    top = model.top_classes(FILES[:1] if name == "classify" else [given])
    assert [x.decode() for x in top["classes"][0].numpy()] == [
        x["class"] for x in record["classes"]
    ]
    assert_close(top["scores"][0], [x["probability"] for x in record["classes"]], 1e-4)


@pytest.mark.parametrize("name", ["identify", "classify", "segment", "regress"])
def test_what_takes_no_input_is_in_a_signature_that_takes_one(name, runs):
    model = served(runs(name))
    answers = model.signatures["metadata"](unused=tf.constant(0))
    without = {x for x, call in model.signatures.items() if not call.structured_input_signature[1]}
    assert set(answers) == without != set()
    for key, answer in answers.items():
        np.testing.assert_equal(answer.numpy(), getattr(model, key)().numpy())
    if name == "identify":
        stored = json.loads((runs(name) / "metrics.json").read_text())["threshold"]
        assert answers["threshold"].numpy()[0] == pytest.approx(stored)

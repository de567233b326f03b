"""The functions of each task's SavedModel."""

import io
import json
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import hornwork
from hornwork.core.run_directory import Run
from hornwork.tasks import registry, stored
from hornwork.training.loading import load
from tests.app.examples import encoded, noise, served
from tests.app.exporting.server import answers, assert_needs_no_xla, warm_up_requests
from tests.support import TESTS, assert_close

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


def names_in_the_manual(task, model):
    """The arguments of each function of `model` that the manual shows."""
    page = (TESTS.parent / "docs/serving.md").read_text(encoding="utf-8")
    request = re.search(rf"^\| `{task}` .*`(\{{.*\}})` \|$", page, re.M)[1]
    shown = {"serve": list(json.loads(request)["inputs"])}
    lines = [x for x in page.splitlines() if not x.startswith("| `") or f"`{task}`" in x]
    for function, names in re.findall(r"`(\w+)\(([\w, ]*)\)`", "\n".join(lines)):
        if function in model.signatures:
            shown[function] = re.findall(r"\w+", names)
    if task == "regress":
        shown["serve"] += ["atoms", "bonds"]
    return shown


@pytest.mark.parametrize("name", registry.TASKS)
def test_functions_take_the_manuals_names_and_their_order(name, runs):
    model, (task, _, metadata) = served(runs(name)), stored.read(Run(runs(name)), "")
    endpoints, shown = task.serving(load(runs(name)), metadata), names_in_the_manual(name, model)
    assert {key for key, x in endpoints.items() if x.signature} <= set(shown)
    for key, names in shown.items():
        function, endpoint = getattr(model, key), endpoints[key]
        probe = endpoint.probes[0] if names else ()
        results = function(*probe), function(**dict(zip(names, probe, strict=True)))
        for by_order, by_name in zip(*map(tf.nest.flatten, results), strict=True):
            if endpoint.is_compared:
                np.testing.assert_equal(by_name.numpy(), by_order.numpy())


@pytest.mark.parametrize("name", registry.TASKS)
def test_a_server_without_xla_can_run_the_warm_up(name, runs):
    assert_needs_no_xla(path := runs(name) / "saved_model")
    requests = warm_up_requests(path)
    assert next(iter(requests)) == "serving_default"
    assert all(answers(path, requests).values())

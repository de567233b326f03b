"""Exports run on TensorFlow Serving's defaults, whatever a task's functions hold."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import hornwork
from hornwork.core.run_directory import Run
from hornwork.exporting import checked, saved_model, serving_limits
from hornwork.tasks.base import Endpoint
from hornwork.tasks.shared import endpoints
from tests.app.examples import served
from tests.app.exporting.server import WARM_UP, answers, assert_needs_no_xla, warm_up_requests
from tests.support import BACKEND, TESTS, assert_close, normal

pytestmark = pytest.mark.skipif(BACKEND != "tensorflow", reason="TensorFlow writes all exports")


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Export the given functions, as a custom task would."""

    def export(**functions):
        monkeypatch.setattr(checked, "_load_for_export", lambda *_: functions)
        return hornwork.export(tmp_path)

    return export


def on(function, *probe):
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(probe, "xyz", strict=False)]
    return Endpoint(specs, function, [probe])


def answer(path, **inputs):
    request = {key: tf.make_tensor_proto(x) for key, x in inputs.items()}
    return answers(path, {"serving_default": request})["serving_default"]["output_0"]


@pytest.mark.parametrize(
    ("values", "indices"), [("float32", "int32"), ("int32", "int64"), ("bool", "int32")]
)
def test_slice_updates_stay_inside_as_under_xla(values, indices, export):
    def update(_, whole, part, start):
        def step(n, x):
            return n + 1, keras.ops.slice_update(x, start, part)

        return tf.while_loop(lambda n, _: n < 2, step, (0, tf.convert_to_tensor(whole)))[1]

    whole, part = np.zeros((3, 5), values), np.arange(1, 5).reshape(2, 2).astype(values)
    path = export(serve=on(update, whole, part, np.zeros(2, indices)))
    assert_needs_no_xla(path)
    assert not (path / "fingerprint.pb").exists()
    for start, (row, column) in [((1, 2), (1, 2)), ((2, 9), (1, 3)), ((-1, 1), (0, 1))]:
        expected = whole.copy()
        expected[row : row + 2, column : column + 2] = part
        actual = answer(path, x=whole, y=part, z=np.array(start, indices))
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(("rank", "groups", "dilation"), [(2, 2, 1), (2, 4, 2), (1, 2, 1)])
def test_grouped_convolutions_are_not_compiled(rank, groups, dilation, export):
    options = {"dilation_rate": dilation, "activation": "relu", "bias_initializer": "ones"}
    layer = getattr(keras.layers, f"Conv{rank}D")(8, 3, groups=groups, **options)
    expected = layer(x := normal(2, *[7] * rank, 4))
    path = export(serve=on(lambda call, x: call(layer, x), x))
    assert_needs_no_xla(path)
    assert_close(answer(path, x=x), expected)


@pytest.mark.parametrize("name", ["language_model", "translate"])
def test_generated_text_is_that_of_the_xla_graph(name, tmp_path, monkeypatch):
    run = shutil.copytree(TESTS / "fixtures/version_1" / name, tmp_path / "run")
    remove_xla = serving_limits.remove_xla

    def keep_a_copy(path):
        shutil.copytree(path, tmp_path / "saved_model")
        remove_xla(path)

    monkeypatch.setattr(serving_limits, "remove_xla", keep_a_copy)
    path = hornwork.export(run)
    assert_needs_no_xla(path)
    requests, original = warm_up_requests(path), served(tmp_path)
    actual = answers(path, requests)["serving_default"]
    expected = original.serve(*map(tf.make_ndarray, requests["serving_default"].values()))
    np.testing.assert_equal(actual["text"], expected["text"].numpy())
    assert_close(actual["log_probability"], expected["log_probability"].numpy(), 1e-4)


def test_what_a_default_server_cannot_run_is_refused(export, tmp_path):
    x = normal(4)
    with pytest.raises(hornwork.UserError, match="needs XLA for XlaSort"):
        export(serve=on(lambda _, x: xla.sort(x), x))
    for dtype in ("uint16", "float16"):
        with pytest.raises(hornwork.UserError, match=f"serve takes x as {dtype}"):
            export(serve=on(lambda _, x: tf.cast(x, tf.float32), np.ones(2, dtype)))
    assert not (tmp_path / "saved_model").exists()


def test_the_check_refuses_a_compiled_function(tmp_path):
    double = tf.function(lambda x: 2 * x, jit_compile=True, autograph=False)
    saved_model.write({"serve": on(lambda _, x: double(x), normal(4))}, tmp_path)
    with pytest.raises(hornwork.UserError, match="needs XLA for a compiled function"):
        serving_limits.check(tmp_path)


def test_16_bit_pixels_arrive_as_int32_or_as_numpys_uint16(export, tmp_path):
    path = export(**endpoints.on_resized_images(lambda _, x: x, 2, "stretch", 65535))
    assert warm_up_requests(path)["serve_uint16"]["images"].dtype == tf.int32
    pixels, model = np.full((1, 2, 2, 3), 200 * 257, "uint16"), served(tmp_path)
    for result in model.serve_uint16(pixels), model.serve_uint16(images=pixels.astype("int32")):
        assert_close(result, np.full(pixels.shape, 200))


@pytest.mark.parametrize("name", [None, "pixel-values"])
def test_an_argument_needs_no_name_that_python_allows(name, export, tmp_path):
    path = export(serve=Endpoint([tf.TensorSpec([2], name=name)], lambda _, x: -x, [(normal(2),)]))
    assert_close(served(tmp_path).serve(normal(2)), -normal(2))
    answers(path, warm_up_requests(path))


def test_the_next_export_replaces_and_a_new_run_clears_hornworks_warm_up(export, tmp_path):
    for x in normal(2), normal(3):
        path = export(serve=on(lambda _, x: -tf.identity(x), x))
        assert_close(answers(path, warm_up_requests(path))["serving_default"]["output_0"], -x)
    (run := Run(tmp_path)).model.touch()
    run.move_to_replaced()
    run.finish()
    assert not [x for x in tmp_path.rglob("*") if x.is_file()]


@pytest.mark.parametrize("change", [lambda _: b"", lambda old: 2 * old])
def test_a_users_warm_up_is_kept(change, export, tmp_path):
    serve = on(lambda _, x: tf.identity(x), normal(2))
    file = export(serve=serve) / WARM_UP
    file.write_bytes(mine := change(file.read_bytes()))
    for step in (lambda: export(serve=serve), Run(tmp_path).move_to_replaced) * 2:
        step()
        assert file.read_bytes() == mine


def test_nothing_is_written_through_a_linked_folder(export, tmp_path):
    (tmp_path / "saved_model").mkdir()
    (mine := tmp_path / "mine").mkdir()
    (tmp_path / "saved_model/assets.extra").symlink_to(mine)
    path = export(serve=on(lambda _, x: tf.identity(x), normal(2)))
    assert (path / "assets.extra").is_symlink()
    assert not list(mine.iterdir())

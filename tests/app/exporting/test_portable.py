"""ONNX and LiteRT, in their own runtimes."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import hornwork
from hornwork import UserError
from hornwork.exporting import portable
from tests.app.examples import served
from tests.support import python

OUTPUTS = {
    "identify": "embeddings",
    "classify": "probabilities",
    "segment": "probabilities",
    "keypoints": "heatmaps",
}


def answer(path, output, pixels):
    if path.suffix == ".onnx":
        return onnxruntime.InferenceSession(path).run([output], {"pixels": pixels})[0]
    return Interpreter(str(path)).get_signature_runner()(pixels=pixels)[output]


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize("format", ["onnx", "litert"])
@pytest.mark.slow
def test_the_runtime_gives_what_the_run_does(name, format, runs, tiny_tasks, tmp_path):
    run, task = shutil.copytree(runs(name), tmp_path / "run"), tiny_tasks[name]
    height, width = (9, 13) if name == "segment" else (task.image_size,) * 2
    flags = {"input_size": (height, width)} if name == "segment" else {}
    path = hornwork.export(run, format, **flags)
    files = sorted(x for x in Path(task.data).glob("train/**/*.png") if x.parent.name != "masks")
    pixels = np.stack([Image.open(x).resize((width, height)) for x in files[::5]])
    model = hornwork.load(run) if name == "keypoints" else served(run)
    expected = model(pixels.astype("float32")) if name == "keypoints" else model.serve(pixels)
    for count in (2, 5):
        actual = answer(path, OUTPUTS[name], pixels[:count].astype("float32"))
        np.testing.assert_allclose(actual, expected[:count], atol=1e-4)


def test_a_wrong_or_failed_conversion_leaves_no_file(runs, tmp_path, monkeypatch):
    run, write = shutil.copytree(runs("classify"), tmp_path / "run"), portable.write

    def write_halved(format, network, path):
        write(format, network._replace(function=lambda *x: network.function(*x) / 2), path)

    for writer, problem in [
        (write_halved, "differs from the Keras model"),
        (lambda *x: x[-1].write_bytes(b"no model"), "cannot be exported as onnx"),
    ]:
        monkeypatch.setattr(portable, "write", writer)
        with pytest.raises(UserError, match=problem):
            hornwork.export(run, "onnx")
        assert not (run / "model.onnx").exists()


def test_other_tasks_are_refused(runs, command):
    error = command("export", f"--run_dir={runs('regress')}", "--format=litert")[2]
    assert "is for identify, classify, segment and keypoints" in error


@pytest.mark.slow
def test_the_command_exports_quietly_from_another_backend(runs, tmp_path):
    run = shutil.copytree(runs("classify"), tmp_path / "run")
    result = python(
        "-m", "hornwork", "export", f"--run_dir={run}", "--format=litert", backend="jax"
    )
    assert result.stdout == f"{run / 'model.tflite'}\n"
    phase, verdict = result.stderr.splitlines()
    assert phase == "Exporting the LiteRT model."
    assert verdict.startswith("The LiteRT model matches")

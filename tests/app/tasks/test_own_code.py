"""Tasks and backbones that users bring."""

import dataclasses
import json
import shutil
import sys

import keras
import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.networks.backbone import features, pooled_features
from hornwork.tasks import Classify, Segment, outside
from tests.support import TESTS, python

FLAGS = ["--data=points.txt", "--run_dir=run", "--epochs=8", "--batch_size=4", "--repeats=4"]
FLAGS += ["--learning_rate=0.1", "--weight_decay=0"]


@pytest.fixture
def forget(tmp_path, monkeypatch):
    """Puts the task's module in the working directory, and gives a way to start afresh."""
    shutil.copy(TESTS.parent / "examples/own_task.py", tmp_path / "mine.py")
    np.savetxt(tmp_path / "points.txt", [(x, 2 * x + 1) for x in np.linspace(-1, 1, 20)])
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        monkeypatch.setattr(outside, "_admitted", {})
        sys.modules.pop("mine", None)

    forget()
    return forget


def test_a_runs_own_task_is_imported_only_when_it_is_named_again(command, forget):
    assert command("train", "--task=mine:Line", *FLAGS)[0] == 0
    for arguments in [
        "evaluate --run_dir=run",
        "predict --run_dir=run 3",
        "export --run_dir=run",
        "train --run_dir=run --resume",
        "train --flagfile=run/run.flags",
        "evaluate --run_dir=run --flagfile=run/run.flags",
    ]:
        forget()
        status, _, error = command(*arguments.split())
        assert (status, "mine" in sys.modules) == (2, False)
        assert "--task=mine:Line" in error
    output = command("predict", "--run_dir=run", "--task=mine:Line", "3")[1]
    assert json.loads(output)["y"] == pytest.approx(7, abs=0.05)
    forget()
    assert hornwork.evaluate("run", task="mine:Line")["loss"] < 1e-3
    forget()
    assert "Resuming" in command("train", "--run_dir=run", "--resume", "--task=mine:Line")[2]
    assert "not of classify" in command("evaluate", "--run_dir=run", "--task=classify")[2]


@pytest.mark.slow
def test_an_own_task_is_exported_from_another_backend(forget, tmp_path):
    arguments = ["-P", "-m", "hornwork", "train", "--task=mine:Line", *FLAGS]
    assert "SavedModel matches" in python(*arguments, backend="jax", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("mien:Line", "Cannot import mien"),
        ("mine:Lien", "mine has no Lien"),
        ("mine:flag", "not a subclass"),
        ("mine:Task", "does not implement build_model"),
        ("./mine.py:Line", "package.module:Class"),
    ],
)
def test_a_mistyped_task(name, problem, command, forget):
    assert problem in command("train", f"--task={name}", *FLAGS)[2]


def test_a_hook_that_would_be_ignored_is_refused():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Frozen(Classify):
        def rate_scales(self, model):
            return [(model, 0.0)]

    with pytest.raises(UserError, match=r"`rate_scales`.*`training_setup`"):
        hornwork.train(Frozen(data="."), "unused")


def save_network(path, side=None, pooled=False):
    pixels = keras.Input((side, side, 3))
    fine = keras.layers.Conv2D(4, 3, 2, "same", name="own")(keras.layers.Rescaling(1 / 255)(pixels))
    coarse = keras.layers.Conv2D(5, 3, 2, "same")(fine)
    outputs = keras.layers.GlobalAveragePooling2D()(coarse) if pooled else [coarse, fine]
    keras.Model(pixels, outputs).save(path)
    return path


def test_a_run_starts_from_an_own_backbone_and_then_needs_no_file(tiny_tasks, tmp_path):
    path = save_network(tmp_path / "own.keras")
    kernel = hornwork.load(path).get_layer("own").kernel.numpy()
    options = {"backbone": path, "epochs": 1, "learning_rate": 1e-9, "non_local_after": (2,)}
    task = dataclasses.replace(tiny_tasks["classify"], **options)
    scores = hornwork.train(task, tmp_path / "run")
    path.unlink()
    stored = hornwork.load(tmp_path / "run").get_layer("own_backbone").get_layer("own")
    np.testing.assert_allclose(stored.kernel.numpy(), kernel, atol=1e-6)
    assert hornwork.evaluate(tmp_path / "run") == pytest.approx(scores)


def test_an_own_backbones_strides_and_precision(tmp_path, precision):
    keras.config.set_dtype_policy("float32")
    path = save_network(tmp_path / "own.keras")
    keras.config.set_dtype_policy(precision)
    pixels, pyramid = features(Segment(backbone=path, image_size=32), any_size=True)
    assert {stride: x.shape[-1] for stride, x in pyramid.items()} == {2: 4, 4: 5}
    output = keras.Model(pixels, pyramid[4])(np.zeros((1, 8, 8, 3)))
    assert output.dtype.name == precision.removeprefix("mixed_")


def test_a_backbone_that_does_not_fit_is_refused(tmp_path):
    pooled = save_network(tmp_path / "pooled.keras", pooled=True)
    assert pooled_features(Classify(backbone=pooled), "average")[1].shape == (None, 5)
    with pytest.raises(UserError, match="must be feature maps"):
        features(Segment(backbone=pooled), any_size=True)
    with pytest.raises(UserError, match=r"--image_size.*\(16, 16, 3\)"):
        features(Classify(backbone=save_network(tmp_path / "fixed.keras", 16)))
    with pytest.raises(UserError, match=r"nope\.keras does not exist"):
        features(Classify(backbone=tmp_path / "nope.keras"))

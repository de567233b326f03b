"""The runner's part in using a GPU, as far as a CPU can show it."""

import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from hornwork.core import frameworks
from hornwork.ops import settings
from hornwork.ops.backends import native
from hornwork.training import Runtime
from hornwork.training.batching import padding
from hornwork.training.batching.batches import Batches
from hornwork.training.batching.prefetcher import BatchPrefetcher
from hornwork.training.devices import nvidia
from tests.support import TESTS, environment, python


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A function that gives this machine a card, with or without its driver."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvidia, "_PCI_DEVICES", tmp_path / "pci")

    def fit_card(has_driver, kind="0x030200"):
        (card := tmp_path / "pci/0000:01:00.0").mkdir(parents=True, exist_ok=True)
        (card / "vendor").write_text("0x10de\n")
        (card / "class").write_text(f"{kind}\n")
        (tool := tmp_path / "nvidia-smi").write_text(
            "#!/bin/sh\n" + ("echo Tesla T4" if has_driver else "exit 9")
        )
        tool.chmod(0o755)

    return fit_card


def test_training_names_its_device_and_a_card_that_it_cannot_use(machine, capsys, monkeypatch):
    def announcement():
        Runtime().connect().announce("mixed_float16")
        return capsys.readouterr().err

    plain = "Using 1 device (CPU) on tensorflow, in mixed_float16.\n"
    assert announcement() == plain
    machine(has_driver=False, kind="0x020000")  # A network card.
    assert announcement() == plain
    machine(has_driver=False)
    assert "Install NVIDIA's driver" in announcement()
    machine(has_driver=True)
    assert "NVIDIA Tesla T4, but tensorflow cannot use it" in (text := announcement())
    assert "pip install '.[tensorflow-cuda]'" in text
    assert "pip install '.[jax-cuda]'" in nvidia.unused_card_warning("jax")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES='' hides it" in announcement()

    monkeypatch.setattr(native, "on_gpu", lambda: True)
    monkeypatch.setattr(native, "gpu_name", lambda: "Tesla T4")
    assert announcement() == "Using 1 device (Tesla T4) on tensorflow, in mixed_float16.\n"


@pytest.mark.parametrize(
    ("jit_compile", "on_gpu", "length"),
    [("auto", False, 25), ("on", False, 32), ("auto", True, 32), ("off", True, 25)],
)
def test_lengths_are_bucketed_wherever_xla_compiles(jit_compile, on_gpu, length, monkeypatch):
    monkeypatch.setattr(native, "on_gpu", lambda: on_gpu)
    with Runtime(jit_compile=jit_compile).scope():
        batches = Batches(lambda rows, _: (padding.pad([np.ones(25)]),), 2, 1, seed=0)
        with BatchPrefetcher(batches, range(2)) as feed:
            assert [x.shape for (x,) in feed.dataset] == [(1, length)] * 2


def test_flags_for_the_kernels_hold_in_their_scope_only():
    with Runtime(tile_megabytes=64, fused_attention=False).scope():
        assert (settings.tile_megabytes, settings.fused_attention) == (64, False)
        with Runtime().scope():
            assert (settings.tile_megabytes, settings.fused_attention) == (64, False)
    assert (settings.tile_megabytes, settings.fused_attention) == (None, True)


def test_a_gpu_that_tensorflow_has_taken_is_warned_of(monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("Visible devices cannot be modified after being initialized")

    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU:0"])
    monkeypatch.setattr(tf.config, "set_visible_devices", refuse)
    frameworks.leave_gpus_to_the_backend()  # They are TensorFlow's own.
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.warns(RuntimeWarning, match="memory that jax may need"):
        frameworks.leave_gpus_to_the_backend()


HIDES_THE_GPU = """
import sys, tensorflow as tf
hide = tf.config.set_visible_devices

def hide_in_time(devices, kind):
    # Like hiding a GPU, this fails once TensorFlow has started.
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    sys.exit(print(devices, kind))

tf.config.get_visible_devices, tf.config.set_visible_devices = lambda kind: ["GPU:0"], hide_in_time
import hornwork
hornwork.train(hornwork.tasks.Classify(data="digits"), sys.argv[1])
"""


@pytest.mark.slow
def test_train_from_python_hides_the_gpu_from_tensorflow_in_time(tmp_path):
    assert python("-c", HIDES_THE_GPU, tmp_path, backend="jax").stdout == "[] GPU\n"


@pytest.mark.slow
def test_the_device_check_runs_without_tensorflow_or_pytest(tmp_path):
    absent = "import sys; sys.modules.update(tensorflow=None, pytest=None)"
    (tmp_path / "sitecustomize.py").write_text(absent)
    output, pieces = tmp_path / "check.json", ["MarginSoftmaxHead", "OHEMCrossEntropy"]
    flags = f"--small --output={output} --workloads=embedded_gaussian --pieces={','.join(pieces)}"
    variables = {**environment("jax"), "PYTHONPATH": os.fspath(tmp_path)}
    command = ["make", "device-check", f"DEVICE_PYTHON={sys.executable}", f"FLAGS={flags}"]
    subprocess.run(command, cwd=TESTS.parent, env=variables, check=True)
    report = json.loads(output.read_text())
    assert report["device"]
    assert (report["is_gpu"], report["failed"], report["left_out"]) == (False, [], [])
    assert 0 < report["kernels"]["embedded_gaussian"]["errors"]["mixed_bfloat16"] < 0.1
    assert list(report["pieces"]) == list(report["lowered_for_cuda"]) == pieces
    assert list(report["rivals"]["embedded_gaussian"]["seconds"]) == ["ours", "dense", "peer"]
    assert len(report["tiles"]["embedded_gaussian"]["seconds"]) == 4

"""Nothing is lost to a kill, a signal, a full disk or a second run."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import keras
import numpy as np
import pytest

import hornwork
from hornwork.commands import new_run
from hornwork.core.run_directory import Run
from hornwork.flags import files
from hornwork.flags.fields import values_of
from hornwork.training import checkpoints
from tests.app.examples import TINY_FLAGS, write_classes
from tests.support import environment, python

DIGITS = ["train", "--preset=digits", "--width=4", "--image_size=8", "--epochs=4", "--resume"]
DIGITS += ["--ema_momentum=0.9", "--sample_rate=0.5", "--checkpoint_steps=7", "--monitor=loss"]

DIE_WHILE_WRITING = """
import os, signal, zipfile, hornwork.cli
close = zipfile.ZipFile.close
def write_half(archive):
    close(archive)
    if str(path := archive.filename).endswith("step-00000014.npz"):
        os.truncate(path, os.path.getsize(path) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
zipfile.ZipFile.close = write_half
hornwork.cli.main()
"""


def steps(run):
    return [int(path.stem[5:]) for path in checkpoints.saved(run / "checkpoints")]


def signalled(arguments, run, step, number):
    """Start the command, and signal it once it has saved `step`."""
    command = [sys.executable, "-m", "hornwork", *arguments, f"--run_dir={run}"]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and max(steps(run), default=0) < step:
            time.sleep(0.002)
        process.send_signal(number)
        error = process.communicate()[1]
    return process.returncode, error


@pytest.mark.slow
def test_after_kills_and_signals_the_weights_are_those_of_a_run_never_stopped(command, tmp_path):
    run = tmp_path / "run"
    died = python("-c", DIE_WHILE_WRITING, *DIGITS, f"--run_dir={run}", check=False)
    assert (died.returncode, steps(run)) == (-signal.SIGKILL, [7])
    assert signalled(DIGITS, run, 22, signal.SIGKILL)[0] == -signal.SIGKILL
    status, error = signalled(["train", "--resume"], run, max(steps(run)) + 1, signal.SIGTERM)
    assert status == 128 + signal.SIGTERM
    assert error.splitlines()[-1] == (
        f"hornwork: Stopped by SIGTERM, and saved after step {steps(run)[-1]}. "
        f"To resume: hornwork train --run_dir={run} --resume"
    )
    assert steps(run)[-1] < 88

    resumed, whole = (command(*DIGITS, f"--run_dir={x}", "--json") for x in ("run", "whole"))
    assert resumed[:2] == whole[:2]
    weights = [hornwork.load(tmp_path / name).get_weights() for name in ("run", "whole")]
    for actual, expected in zip(*weights, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert steps(run) == [77, 84, 88]
    assert not list(run.rglob(".writing-*"))


# The batches are slow, so that tf.data's threads are still at work when the training ends.
END_IN_MID_EPOCH = """
import os, signal, sys, time, hornwork.cli
from hornwork.tasks import Regress
how, make, calls = sys.argv.pop(1), Regress.training_batch, []
def slowly(*arguments):
    calls.append(None)
    x, y, *rest = make(*arguments)
    if len(calls) == 12 and how != "nan":
        os.kill(os.getpid(), getattr(signal, how))
    for _ in range(300 * (len(calls) >= 12)):
        time.sleep(0.001)
    return x, y * float("nan") if how == "nan" and len(calls) >= 12 else y, *rest
Regress.training_batch = slowly
sys.exit(hornwork.cli.main())
"""


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [("SIGINT", 130), ("nan", 2)])
def test_a_run_that_ends_in_mid_epoch_exits_with_its_status(how, status, tiny_tasks, tmp_path):
    values = {"task": "regress", **values_of(tiny_tasks["regress"]), "run_dir": tmp_path}
    flags = files.render(values).splitlines()
    result = python("-c", END_IN_MID_EPOCH, how, "train", *flags, check=False, timeout=120)
    assert result.returncode == status, result.stderr
    assert result.stderr.splitlines()[-1].startswith("hornwork: ")


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs("classify"), tmp_path / "run")


def test_a_failed_write_is_one_line_and_leaves_the_checkpoints(command, run):
    before = {x: x.read_bytes() for x in (run / "checkpoints").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The system then refuses the write halfway, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (min(map(len, before.values())) // 2, limits[1]))
    try:
        status, _, error = command("train", "--run_dir=run", "--resume", "--epochs=13")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    reason = os.strerror(errno.EFBIG)
    assert status == 1
    assert error.splitlines()[-1] == f"hornwork: {reason}: run/checkpoints/step-00000052.npz"
    assert {x: x.read_bytes() for x in (run / "checkpoints").iterdir()} == before


def test_flags_that_change_the_model_are_named(command, run):
    flags = (run / "run.flags").read_text()
    error = command("train", "--run_dir=run", "--resume", "--width=8", "--seed=3", "--epochs=99")[2]
    assert error.endswith("other flags: --width was 4 and is 8; --seed was 0 and is 3.\n")
    assert (run / "run.flags").read_text() == flags


def test_other_data_is_refused(command, run, data, tmp_path):
    other = shutil.copytree(data, tmp_path / "other")
    next((other / "train").glob("*/*.png")).unlink()
    again = ["train", "--run_dir=run", "--resume", "--data=other"]
    assert "training examples was 24 and is 23" in command(*again)[2]
    write_classes(other / "train", 1, {"gray": (99, 99, 99)})
    assert "class_names" in command(*again)[2]


def test_two_runs_cannot_write_to_one_directory(command, run):
    with Run(run).locked():
        for option in ("--resume", "--overwrite"):
            error = command("train", "--flagfile=run/run.flags", "--run_dir=run", option)[2]
            assert "Another run is writing" in error
    assert (run / "model.keras").exists()


def test_overwriting_keeps_each_stopped_run_until_one_succeeds(command, run):
    (run / "model.keras").unlink()
    before = {x.name: x.read_bytes() for x in (run / "checkpoints").iterdir()}
    again = ["train", "--flagfile=run/run.flags", "--run_dir=run", "--overwrite", "--epochs=1"]
    with mock.patch.object(new_run, "_store", side_effect=KeyboardInterrupt):
        assert [command(*again)[0] for _ in range(2)] == [130, 130]
    assert {x.name: x.read_bytes() for x in run.glob("replaced.run/checkpoints/*")} == before
    assert steps(run / "replaced.run/later-1") == [4]
    assert command(*again)[0] == 0
    assert not (run / "replaced.run").exists()


def test_a_finished_run_without_checkpoints_is_not_started_afresh(command, run):
    shutil.rmtree(run / "checkpoints")
    assert "--init_from" in command("train", "--run_dir=run", "--resume")[2]


@pytest.mark.slow
def test_fine_tuning_keeps_the_trunk_and_renews_the_head(command, runs, tmp_path):
    write_classes(tmp_path / "data", 4, {"dark": (30, 30, 30), "light": (220, 220, 220)})
    source = runs("identify")
    flags = ["train", "--task=classify", "--data=data", f"--init_from={source}", *TINY_FLAGS]
    assert "stem/kernel is (3, 3, 3, 4)" in command(*flags, "--width=5")[2]
    status, _, error = command(*flags, "--run_dir=run", "--learning_rate=1e-9")
    assert status == 0
    assert "New layers: logits. Not used: embedding, embedding_norm." in error
    old, new = hornwork.load(source).backbone, hornwork.load(tmp_path / "run")
    for name in ("stem", "stage1_non_local"):
        kernels = [model.get_layer(name).get_weights()[0] for model in (old, new)]
        np.testing.assert_allclose(*kernels, atol=1e-6)


def test_a_model_with_code_in_it_is_not_loaded(run):
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(
        run / "model.keras"
    )
    with pytest.raises(ValueError, match=r"(?i)lambda.*arbitrary code"):
        hornwork.evaluate(run)

"""Several processes on 127.0.0.1, standing in for several hosts."""

import contextlib
import json
import signal
import subprocess
import sys
import time

import pytest

from tests.app.examples import TINY_FLAGS
from tests.support import environment, free_port, python, torchrun

pytestmark = pytest.mark.slow


@pytest.fixture
def flags(data):
    recipe = ["--batch_size=8", "--optimizer=sgd", "--learning_rate=0.001", "--json"]
    return ["train", "--task=identify", f"--data={data}", *TINY_FLAGS, *recipe]


# The command, which also says how many images it has decoded.
COUNTING = """
import sys, hornwork.cli
from unittest import mock
from hornwork.data.images import decoding
with mock.patch.object(decoding, "opened", wraps=decoding.opened) as opened:
    status = hornwork.cli.main()
print("Decoded", opened.call_count, file=sys.stderr)
sys.exit(status)
"""


@contextlib.contextmanager
def two_hosts(*arguments):
    cluster = [f"--coordinator_address=127.0.0.1:{free_port()}", "--num_processes=2"]
    command = [sys.executable, "-c", COUNTING, *arguments, *cluster]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([*command, f"--process_id={n}"], env=environment("jax"), **pipes)
        for n in range(2)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_two_hosts_with_split_weights_equal_one_device(flags, tmp_path):
    flags = [*flags, "--epochs=1", "--white_level=65535"]  # Or the count takes in sampled headers.
    with two_hosts(*flags, f"--run_dir={tmp_path / 'two'}", "--model_parallel=2") as hosts:
        (first, error), (second, log) = (host.communicate(timeout=600) for host in hosts)
        assert [host.returncode for host in hosts] == [0, 0], error
    assert "Using 4 devices (CPU) on jax, in float32" in error
    assert "head/centers" in error
    assert second == ""
    assert "Decoded 17" in log  # Half of 24 and of a first 8 to validate on, and the ninth.
    one = python("-m", "hornwork", *flags, f"--run_dir={tmp_path / 'one'}", backend="jax").stdout
    assert json.loads(first) == pytest.approx(json.loads(one), rel=1e-3)


def test_a_dead_peer_ends_the_run_with_an_error(flags, tmp_path):
    with two_hosts(*flags, f"--run_dir={tmp_path}", "--epochs=100000") as (first, second):
        while first.poll() is None and not any(tmp_path.glob("checkpoints/*.npz")):
            time.sleep(0.05)
        second.send_signal(signal.SIGKILL)
        error = first.communicate(timeout=400)[1]
    assert first.returncode == 1
    assert "Lost contact with another process" in error.splitlines()[-2]


def test_torchrun_writes_one_run(flags, tmp_path):
    result = torchrun(2, "-m", "hornwork", *flags, f"--run_dir={tmp_path}")
    scores = json.loads(result.stdout)
    assert scores == json.loads((tmp_path / "metrics.json").read_text())
    last_row = (tmp_path / "history.csv").read_text().splitlines()
    history = dict(zip(last_row[0].split(","), last_row[-1].split(","), strict=True))
    assert float(history["val_loss"]) == pytest.approx(scores["loss"], rel=1e-4)

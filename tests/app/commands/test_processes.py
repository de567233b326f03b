"""Several processes on 127.0.0.1, standing in for several hosts."""

import contextlib
import json
import shlex
import signal
import subprocess
import sys
import time

import pytest

from hornwork.cli.options import TrainOptions
from hornwork.flags.fields import fields_of
from hornwork.tasks import registry
from hornwork.training.runtime import Runtime
from tests.app.examples import TINY_FLAGS
from tests.support import TESTS, code_blocks, environment, free_port, python, torchrun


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_dead_peer_ends_the_run_with_an_error(flags, tmp_path):
    with two_hosts(*flags, f"--run_dir={tmp_path}", "--epochs=100000") as (first, second):
        while first.poll() is None and not any(tmp_path.glob("checkpoints/*.npz")):
            time.sleep(0.05)
        second.send_signal(signal.SIGKILL)
        error = first.communicate(timeout=400)[1]
    assert first.returncode == 1
    assert "Lost contact with another process" in error.splitlines()[-2]


def manuals_torchrun_arguments():
    lines = "".join(code_blocks(TESTS.parent / "docs/devices.md", "sh")).splitlines()
    (line,) = (x for x in lines if x.startswith("torchrun "))
    return shlex.split(line)[1:]


def test_the_manuals_torchrun_line_passes_on_every_flag():
    parser = pytest.importorskip("torch.distributed.run").get_args_parser()
    line = manuals_torchrun_arguments()
    names = {x.name for x in fields_of(TrainOptions, Runtime, *map(registry.find, registry.TASKS))}
    assert "monitor" in names
    for name in [*names, "flagfile", "help"]:
        for flag in [f"--{name}=1"], [f"--{name}", "1"], [f"--no{name}"]:
            parsed = parser.parse_args([*line, *flag])
            assert (parsed.module, parsed.training_script) == (True, "hornwork")
            assert parsed.training_script_args == [*line[line.index("train") :], *flag]


@pytest.mark.slow
def test_torchrun_writes_one_run(flags, tmp_path):
    line = manuals_torchrun_arguments()
    launch = line[line.index("-m") : line.index("train")]
    result = torchrun(2, *launch, *flags, f"--run_dir={tmp_path}", "--monitor=")
    scores = json.loads(result.stdout)
    assert scores == json.loads((tmp_path / "metrics.json").read_text())
    last_row = (tmp_path / "history.csv").read_text().splitlines()
    history = dict(zip(last_row[0].split(","), last_row[-1].split(","), strict=True))
    assert float(history["val_loss"]) == pytest.approx(scores["loss"], rel=1e-4)

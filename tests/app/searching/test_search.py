import csv
import json
import subprocess
import sys

import keras
import numpy as np
import pytest

import hornwork
from hornwork.core.run_directory import Run
from hornwork.networks import backbone
from hornwork.searching import annealing
from hornwork.searching.annealing import Result
from hornwork.searching.space import Space
from hornwork.tasks import Classify, stored
from tests.support import environment

TASK = Classify(backbone="mobilenet", image_size=10, width=4, blocks=(1, 1), stem_stride=2)
FLAGS = ["--image_size=8", "--width=4", "--blocks=1", "--epochs=1", "--max_flops=30000"]


def test_flops_are_those_of_the_built_network():
    space = Space(TASK, 1e9)
    for seed in range(3):
        candidate = space.draw(None, [], np.random.default_rng(seed))
        model = space.task(candidate).build_model({"class_names": ["a", "b"]})
        kinds = keras.layers.Conv2D | keras.layers.DepthwiseConv2D
        counts = [
            np.prod(x.output.shape[1:3]) * np.prod(x.kernel.shape)
            for x in model.layers
            if isinstance(x, kinds)
        ]
        assert space.flops(candidate) == 2 * sum(counts)


def test_a_worse_network_is_accepted_by_metropolis_rule():
    def moves(drop, cooling):
        results = [Result(0, {}, 0.5), Result(1, {}, 0.5 - drop)]
        return np.mean([annealing.current(results, 0.1, cooling, x).number for x in range(1000)])

    assert moves(-0.01, 1) == 1
    assert moves(0.1, 1) == pytest.approx(np.exp(-1), abs=0.04)
    assert moves(0.1, 0.5) == pytest.approx(np.exp(-2), abs=0.04)


def test_proposals_are_new_neighbors_under_the_limit():
    space, rng = Space(TASK, 60_000), np.random.default_rng(0)
    tried = [annealing.propose(space, None, [], rng)]
    for _ in range(5):
        candidate = annealing.propose(space, Result(0, tried[-1], 0.0), tried, rng)
        assert 1 <= sum(candidate[x] != tried[-1][x] for x in candidate) <= 2
        assert candidate not in tried
        assert space.flops(candidate) <= 60_000
        tried.append(candidate)
    with pytest.raises(hornwork.UserError, match="below the smallest"):
        Space(TASK, 100)


@pytest.mark.slow
def test_workers_share_a_search_that_resumes_and_gives_flags_to_train(command, data, tmp_path):
    search = ["search", f"--data={data}", "--run_dir=found", *FLAGS]
    arguments = [sys.executable, "-m", "hornwork", *search, "--trials=2"]
    with subprocess.Popen(arguments, env=environment("tensorflow")) as worker:
        assert command(*search, "--trials=2")[0] == 0
    assert worker.returncode == 0

    def trials():
        return list(csv.DictReader((tmp_path / "found/trials.csv").read_text().splitlines()))

    status, output, _ = command(*search, "--trials=1")
    assert (status, output.split()[-2], output.split()[-1].isdecimal()) == (0, "flops", True)
    before = trials()
    assert len(before) in (2, 3)  # Both may have begun one for the last place.
    status, output, _ = command(*search, f"--trials={len(before) + 1}", "--json")
    assert (status, trials()[:-1]) == (0, before)
    best = json.loads(output)
    assert best["top1"] == max(float(row["top1"]) for row in trials())

    status, output, _ = command("train", "--flagfile=found/best.flags", "--run_dir=best", "--json")
    assert (status, json.loads(output)["top1"]) == (0, best["top1"])
    assert (
        backbone.mobilenet_flops(stored.read(Run(tmp_path / "best")).task)
        == best["flops"]
        <= 30_000
    )
    assert "--max_flops was 30000.0" in command(*search, "--max_flops=40000")[2]
    assert "run its command again" in command(*search, "--resume")[2]
    assert "is not a search" in command(*search, "--run_dir=best")[2]

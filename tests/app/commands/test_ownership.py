"""Hornwork replaces or deletes only what it wrote, and never an input."""

import dataclasses
import json
import shutil

import pytest

import hornwork
from hornwork import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.run_directory import Run
from hornwork.training import loop

MINE = ["samples/a.csv", "checkpoints/b.npz", "tensorboard/c/d", "saved_model/assets.extra/warmup"]


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs("regress"), tmp_path / "run")


def test_overwriting_and_exporting_keep_the_users_files(run, tiny_tasks, command):
    for name in MINE:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text(name)
    (run / "saved_model/assets/stale.txt").write_text("Of the old export.")
    hornwork.train(dataclasses.replace(tiny_tasks["regress"], epochs=1), run, overwrite=True)
    assert command("export", f"--run_dir={run}", "--backend=tensorflow")[0] == 0
    assert [(run / name).read_text() for name in MINE] == MINE
    assert not (run / "replaced.run").exists()
    assert not (run / "saved_model/assets/stale.txt").exists()
    assert len((run / "history.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize(("flag", "name"), [("init_from", ""), ("data", "history.csv")])
def test_a_run_that_is_an_input_is_not_overwritten(flag, name, run, tiny_tasks):
    task = dataclasses.replace(tiny_tasks["regress"], **{flag: str(run / name)})
    with pytest.raises(UserError, match="is an input of this command"):
        hornwork.train(task, run, overwrite=True)
    assert (run / "model.keras").exists()


def test_a_run_inside_the_one_that_it_starts_from_can_be_overwritten(run, tiny_tasks):
    inner = shutil.copytree(run, run.parent / "copy").rename(run / "tuned")
    task = dataclasses.replace(tiny_tasks["regress"], init_from=str(run), epochs=1)
    hornwork.train(task, inner, overwrite=True)
    assert "--epochs=1\n" in (inner / "run.flags").read_text()


def test_predict_replaces_neither_an_input_nor_the_run(run, command, save, tmp_path):
    table = save("in.csv", "a\n1\n")
    (link := tmp_path / "link.csv").symlink_to(table)
    for output in (table, link, run / "run.json"):
        before = output.read_bytes()
        flags = f"--run_dir={run}", f"--output={output}", "--overwrite"
        status, _, error = command("predict", *flags, table)
        assert (status, output.read_bytes()) == (2, before)
        assert "is an input of this command" in error


def test_a_result_takes_another_name_than_an_input(save, tmp_path):
    labels = save("a.json", "mine")
    written = Outputs(tmp_path, True, [str(tmp_path), "A sentence. " * 99]).save_json("a", 1)
    assert (labels.read_text(), written) == ("mine", str(tmp_path / "a-2.json"))


@pytest.mark.parametrize("name", ["trials.csv", "best.flags"])
def test_a_search_refuses_a_file_that_it_did_not_write(name, data, command, save, tmp_path):
    mine = save(name, "patient,outcome\n")
    status, _, error = command("search", f"--data={data}", f"--run_dir={tmp_path}", "--trials=1")
    assert (status, mine.read_text()) == (2, "patient,outcome\n")
    assert "is not a search" in error


def test_a_resume_with_nothing_to_do_keeps_the_flags_that_trained(run, command):
    before = (run / "run.flags").read_text()
    assert command("train", f"--run_dir={run}", "--resume", "--learning_rate=0.0123")[0] == 0
    assert (run / "run.flags").read_text() == before


def test_a_stopped_resume_keeps_the_threshold_of_the_stored_model(runs, command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    shutil.copytree(runs("identify"), "run")
    expected = json.loads((runs("identify") / "metrics.json").read_text())["threshold"]
    monkeypatch.setattr(loop, "train", interrupt)
    assert command("train", "--run_dir=run", "--resume", "--epochs=99")[0] == 130
    assert Run("run").read_record()["threshold"] == expected

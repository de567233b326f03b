"""A damaged file is reported or skipped at its first read, and the run can still resume."""

import dataclasses
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hornwork
from hornwork import UserError
from hornwork.core.run_directory import Run
from hornwork.tasks import Classify, fitting
from hornwork.tasks.base import resolve
from hornwork.training import checkpoints
from tests.app.examples import write_classes

ABC = {"a": (200, 30, 30), "b": (30, 200, 30), "c": (30, 30, 200)}
FILE_TASKS = ["identify", "classify", "segment", "keypoints", "generate", "translate_images"]
FILE_TASKS += ["stylize", "detect_text", "classify_audio"]


def batch_of_all(task, examples, metadata):
    rows = np.arange(len(examples))
    return task.training_batch(examples, rows, np.random.default_rng(0), metadata)


@pytest.mark.parametrize(("format", "kept_share"), [("png", 0), ("png", 0.5), ("jpeg", 0.9)])
def test_a_bad_file_is_named_or_skipped_and_counted(format, kept_share, tmp_path, capsys):
    write_classes(tmp_path / "train", 4, ABC)
    write_classes(tmp_path / "val", 1, ABC)
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="uint8")
    Image.fromarray(noise).save(whole := io.BytesIO(), format)
    cut = whole.getvalue()[: int(whole.tell() * kept_share)]
    (tmp_path / f"train/b/cut.{format}").write_bytes(cut)

    with pytest.raises(UserError, match=r"b/cut\."):
        Classify(data=tmp_path, check_files=True).read_training(0)
    examples, _, metadata = (task := Classify(data=tmp_path)).read_training(0)
    with pytest.raises(UserError, match=r"b/cut\..*--skip_bad_files"):
        batch_of_all(task, examples, metadata)

    examples, _, metadata = (task := Classify(data=tmp_path, skip_bad_files=True)).read_training(0)
    for _ in range(2):
        pixels, targets = batch_of_all(task, examples, metadata)
        assert (pixels.mean(axis=(1, 2)).argmax(axis=1) == targets.argmax(axis=1)).all()
    assert capsys.readouterr().err.count("Skipped 1 of 13") == 1


def test_a_check_finds_a_class_with_no_good_file(tmp_path):
    write_classes(tmp_path, 3, ABC)
    for path in (tmp_path / "b").iterdir():
        path.write_bytes(b"")
    with pytest.raises(UserError, match="No file of the class 'b'"):
        Classify(data=tmp_path, check_files=True, skip_bad_files=True).read_training(0)


@pytest.mark.slow
@pytest.mark.parametrize("name", FILE_TASKS)
def test_every_task_scores_as_if_a_skipped_file_were_not_there(name, tiny_tasks, tmp_path):
    data = shutil.copytree(tiny_tasks[name].data, tmp_path / "data")
    task = resolve(dataclasses.replace(tiny_tasks[name], data=data, skip_bad_files=True))
    training, validation, metadata = task.read_training(0)
    model, is_kept = task.build_model(metadata), np.arange(len(validation.keys)) != 1
    expected = task.score(model, validation.subset(is_kept), metadata)

    def second_file(examples):
        if hasattr(examples, "entries"):
            return Path(examples.entries[1].name)
        return getattr(examples.items[1], "image", None) or examples.items[1].path

    for examples in (training, validation):
        second_file(examples).write_bytes(b"")
    training, validation, _ = task.read_training(0)
    evaluation = task.score(model, validation, metadata)
    assert evaluation == pytest.approx(expected, abs=1e-5)
    assert evaluation.report_sections()
    assert len(batch_of_all(task, training, metadata)) >= 1
    assert training.cache.bad


@pytest.fixture
def task(tiny_tasks, data, tmp_path):
    copied = shutil.copytree(data, tmp_path / "data")
    return dataclasses.replace(tiny_tasks["classify"], data=copied, epochs=2)


def test_a_run_saves_before_a_bad_file_and_resumes_exactly(task, tmp_path):
    expected = hornwork.train(task, tmp_path / "whole")
    examples, _, metadata = task.read_training(0)
    last = fitting.batches_of(task, examples, metadata, seed=0)._order(0)[-1][0]
    paths = [Path(examples.entries[last].name), next(Path(task.data).glob("val/*/*"))]
    contents = [path.read_bytes() for path in paths]
    for path in paths:
        path.write_bytes(b"")

    for path, content, step in zip(paths, contents, (3, 4), strict=True):
        with pytest.raises(UserError, match=f"{path.name}: it is empty"):
            hornwork.train(task, tmp_path / "run", resume=True)
        assert checkpoints.latest(tmp_path / "run/checkpoints").step == step
        path.write_bytes(content)
    assert hornwork.train(task, tmp_path / "run", resume=True) == expected
    histories = [checkpoints.latest(tmp_path / x / "checkpoints").history for x in ("run", "whole")]
    for row in (row for history in histories for row in history):
        del row["examples_per_second"]
    assert histories[0] == histories[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classify", "segment"])
def test_a_file_damaged_in_mid_run_can_be_skipped(name, runs, tiny_tasks, command, tmp_path):
    shutil.copytree(runs(name), tmp_path / "run")
    data = shutil.copytree(tiny_tasks[name].data, tmp_path / "data")
    for split in ("train", "val"):
        sorted(data.glob(f"{split}/*/*.png"))[-1].write_bytes(b"")
    again = ["train", "--run_dir=run", "--resume", "--data=data", "--epochs=13"]
    assert command(*again)[0] == 2
    status, _, error = command(*again, "--skip_bad_files")
    assert status == 0
    assert "Skipped 1 of 24" in error


@pytest.mark.slow
def test_a_run_that_left_bad_files_out_of_its_split_resumes(task, tmp_path):
    task = dataclasses.replace(task, data=Path(task.data, "train"), skip_bad_files=True)
    (bad := next(Path(task.data).glob("*/*"))).unlink()
    hornwork.train(task, tmp_path / "run")
    bad.write_bytes(b"")  # The first runs of format 1 treated such a file as if it were not there.
    run = Run(tmp_path / "run")
    run.record.write_text(json.dumps({**run.read_record(), "format_version": 1}))
    run.flags.write_text(run.flags.read_text().replace("--check_files=false\n", ""))
    hornwork.train(dataclasses.replace(task, epochs=3), tmp_path / "run", resume=True)
    found = checkpoints.latest(tmp_path / "run/checkpoints")
    assert (found.settings["training examples"], len(found.history)) == (23 - 5, 3)


@pytest.mark.parametrize("name", ["identify", "classify"])
def test_predictions_leave_out_a_bad_file(name, runs, data, tmp_path):
    paths = sorted(data.glob("val/*/*0.png"))
    (tmp_path / "bad.png").write_bytes(b"")
    mixed = [paths[0], tmp_path / "bad.png", *paths[1:]]
    records = hornwork.predict(runs(name), mixed, skip_bad_files=True)
    assert [x["input"] for x in records] == list(map(str, paths))
    with pytest.raises(UserError, match="No file can be read"):
        hornwork.predict(runs(name), tmp_path / "bad.png", skip_bad_files=True)

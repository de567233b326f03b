"""What the shortest command chooses, and what it says of its scores."""

import json
import sys

import numpy as np
import pytest
from scipy import stats

import hornwork
from hornwork.commands import new_run
from hornwork.core import extras
from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of, values_of
from hornwork.tasks import Classify, ClassifyText, Identify, Keypoints, Segment, Tag, registry
from hornwork.tasks.choosing import Chooser
from hornwork.tasks.shared import recipes
from hornwork.training import headline
from tests.app.examples import TINY, write_classes, write_table


def chosen(task, count):
    return Chooser(task, None).for_examples(range(count))


@pytest.mark.parametrize("cls", [Classify, Identify, Segment, Keypoints])
def test_images_start_pretrained_unmirrored_and_keep_the_best_epoch(cls, data):
    small, large = (chosen(cls(data=data), count) for count in (50, 50_000))
    assert (small.backbone[:5], small.flip, bool(small.monitor)) == ("hf://", False, True)
    assert not getattr(small, "flip_average", False)
    assert small.epochs * small.repeats > large.epochs * large.repeats
    assert chosen(cls(**values_of(small)), 50_000) == small  # As from run.flags.


def test_a_given_flag_wins_even_at_its_default_value(data, capsys):
    task = chosen(Classify(data=data, epochs=30, head_first=False), 100)
    assert (task.epochs, task.head_first, task.freeze_stages) == (30, False, 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert f"--backbone={recipes.DINOV2}" in line
    assert "--epochs" not in line


@pytest.mark.parametrize("flags", [{"backbone": "resnet"}, {"width": 8}, {"pooling": "flatten"}])
def test_training_from_scratch_is_one_flag_away(flags, data):
    assert chosen(Classify(data=data, **flags), 100) == Classify(data=data, **flags)


def test_without_the_extra_it_trains_from_scratch_and_says_why(
    data, download_preset, monkeypatch, capsys
):
    monkeypatch.setattr(extras, "download_preset", download_preset)
    monkeypatch.setitem(sys.modules, "keras_nlp", None)
    assert chosen(Classify(data=data), 100) == Classify(data=data)
    error = capsys.readouterr().err
    assert "Training from scratch" in error
    assert "pip install '.[nlp]'" in error


@pytest.mark.parametrize("name", files.PRESETS)
def test_a_preset_names_its_own_network(name, monkeypatch):
    monkeypatch.setattr(extras, "download_preset", None)
    task_flag, *arguments = files.read(files.PRESETS[name])
    cls = registry.find(task_flag.removeprefix("--task="))
    values = parsing.parse(arguments, fields_of(cls))[0]
    assert not cls(**{**values, "data": "absent"}).defaults(values).flags


@pytest.mark.parametrize(
    ("text", "encoder"),
    [
        ("The plot is thin, but it moves along", recipes.ENGLISH),
        ("Die Handlung ist dünn, aber in Ordnung", recipes.MULTILINGUAL),
        ("房间很干净，服务也很好", recipes.MULTILINGUAL),
        ("ACGT" * 20, "bilstm"),
    ],
)
def test_the_encoder_suits_the_language(text, encoder, tmp_path):
    data = write_table(tmp_path / "a.csv", [("text", "label"), (text, "x")])
    assert chosen(ClassifyText(data=data), 100).encoder == encoder
    conll = tmp_path / "a.conll"
    conll.write_text("".join(f"{word} O\n" for word in text.split()), encoding="utf-8")
    assert chosen(Tag(data=conll), 100).encoder == encoder


@pytest.mark.slow
def test_the_default_recipe_trains_resumes_and_exports(
    download_preset, monkeypatch, data, tmp_path
):
    monkeypatch.setattr(extras, "download_preset", download_preset)
    monkeypatch.setattr(new_run, "export", lambda run: None)
    task = Classify(data=data, image_size=64, epochs=1)
    scores = hornwork.train(task, tmp_path)
    assert scores["top1_low"] > scores["top1_baseline"]
    assert f"--backbone={recipes.DINOV2}" in (tmp_path / "run.flags").read_text()
    assert hornwork.train(task, tmp_path, resume=True) == pytest.approx(scores, abs=1e-4)
    assert hornwork.export(tmp_path, "onnx").exists()  # The export checks it against Keras.


@pytest.mark.slow
def test_a_table_needs_no_flag_and_its_run_repeats(command, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2)).round(3)
    rows = [(a, b, 3 * a + abs(b)) for a, b in x]
    for name, part in [("train", rows[:150]), ("test", rows[150:])]:
        write_table(tmp_path / f"{name}.csv", [("a", "b", "target"), *part])
    (tmp_path / "val.csv").write_text("a,b,target\n1,1,4\n-1,0,-3\n0,2,2\n")
    status, output, error = command(
        "train", "--task=regress", "--data=.", "--run_dir=run", "--json"
    )
    scores = json.loads(output)
    assert (status, scores["r2_baseline"]) == (0, 0)
    assert 0.9 < scores["test_r2_low"] < scores["test_r2"] < scores["test_r2_high"]
    assert scores["test_r2"] == pytest.approx(hornwork.evaluate("run", "test.csv")["r2"])
    assert "also chose the epoch" in error
    epoch = next(x for x in error.splitlines() if x.startswith("Epoch 1/"))
    assert [x.partition(":")[0] for x in epoch.split(" - ")[1:]] == ["loss", "val_loss", "val_r2"]
    assert command("train", "--flagfile=run/run.flags", "--json")[1] == output


def test_a_test_folder_is_scored_whole_though_its_names_are_those_of_held_out_files(tmp_path):
    write_classes(tmp_path / "data/train", 5)
    write_classes(tmp_path / "data/test", 5, seed=1)
    task = Classify(data=tmp_path / "data", **{**TINY, "epochs": 2}, monitor="loss")
    scores = hornwork.train(task, tmp_path / "run")
    interval = stats.binomtest(round(15 * scores["test_top1"]), 15).proportion_ci(method="wilson")
    assert (scores["test_top1_low"], scores["test_top1_high"]) == pytest.approx(interval, abs=1e-6)
    assert scores["test_top1_baseline"] == pytest.approx(1 / 3)


def test_copies_do_not_narrow_an_interval():
    values, groups = np.random.default_rng(0).normal(size=3000), np.arange(3000).repeat(3)
    is_hit = values > 0
    assert headline.wilson(is_hit.repeat(3), groups) == pytest.approx(headline.wilson(is_hit))
    statistics = np.stack([values, np.ones(3000)], axis=1).repeat(3, axis=0)
    low, high = headline.bootstrap(statistics, lambda x: x[0] / x[1], groups)
    assert (high - low) / 2 == pytest.approx(1.96 / 3000**0.5, rel=0.12)
    assert low < values.mean() < high

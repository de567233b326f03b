"""What a release stored opens in every later one."""

import dataclasses
import json
import shutil
import sys
import typing
from pathlib import Path

import pytest

import hornwork
from hornwork.core.run_directory import Run
from hornwork.tasks import registry, stored
from tests.support import TESTS, python

VERSION_1 = TESTS / "fixtures/version_1"
VERSION_2 = TESTS / "fixtures/version_2"
WITH_THRESHOLD = TESTS / "fixtures/b7cb72a"
RESUMABLE = ["identify", "classify"]


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize("name", RESUMABLE)
def test_a_run_of_format_version_1_opens_and_resumes(name, command, data, tmp_path):
    run = shutil.copytree(VERSION_1 / name, tmp_path / "run")
    expected = json.loads((run / "metrics.json").read_text())
    scores = hornwork.evaluate(run, data / "val")
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert hornwork.predict(run, data / "val")
    status, output, _ = command("train", "--run_dir=run", "--resume", f"--data={data}", "--json")
    assert status == 0
    assert json.loads(output) == pytest.approx(scores, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({x.name for x in VERSION_1.iterdir()} - set(RESUMABLE)))
def test_a_model_of_format_version_1_scores_as_it_did(name, tiny_tasks, tmp_path):
    run = shutil.copytree(VERSION_1 / name, tmp_path / "run")
    expected = json.loads((run / "metrics.json").read_text())
    scores = hornwork.evaluate(run, tiny_tasks[name].data)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, rel=1e-3, abs=1e-3)

    # Resuming builds the network anew, and fills it in this order.
    task, _, metadata = stored.read(Run(run))
    built, loaded = task.build_model(metadata), hornwork.load(run)
    assert [x.shape for x in built.weights] == [x.shape for x in loaded.weights]


def test_a_run_from_before_thresholds_names_nobody_until_it_has_one(command, data, tmp_path):
    run = shutil.copytree(VERSION_1 / "identify", tmp_path / "run")
    query = next((data / "val").rglob("*.png"))
    with pytest.raises(hornwork.UserError, match=r"stores no threshold.*--resume"):
        hornwork.predict(run, query, gallery=data / "train")
    with pytest.raises(hornwork.UserError, match="stores no threshold"):
        hornwork.verify(run, query, query)
    assert hornwork.verify(run, query, query, threshold=0.9)["same"]

    assert command("train", "--run_dir=run", "--resume", f"--data={data}", "--epochs=30")[0] == 0
    assert hornwork.verify(run, query, query)["same"]


def test_a_stored_threshold_and_gallery_are_made_safe(data):
    run, query = WITH_THRESHOLD / "identify", next((data / "val").rglob("*.png"))
    expected = json.loads((run / "metrics.json").read_text())
    scores = hornwork.evaluate(run, data / "val")
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert hornwork.verify(run, query, query)["threshold"] == expected["threshold"]
    (record,) = hornwork.predict(run, query, gallery=WITH_THRESHOLD / "people.gallery")
    assert (record["identity"], record["unknown"]) == (query.parent.name, False)
    assert record["threshold"] > expected["threshold"]


def test_a_stopped_run_ends_as_the_whole_one_did(command, data):
    shutil.copytree(WITH_THRESHOLD / "stopped", "run")
    status, output, error = command(
        "train", "--run_dir=run", "--resume", f"--data={data}", "--json"
    )
    assert (status, "Resuming after step 7." in error) == (0, True)
    expected = json.loads((WITH_THRESHOLD / "identify/metrics.json").read_text())
    # Another processor rounds otherwise, and 41 steps enlarge that.
    assert {key: json.loads(output)[key] for key in expected} == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(x.name for x in VERSION_2.iterdir()))
def test_a_run_of_format_version_2_scores_and_resumes(name, command, tiny_tasks):
    run, data = shutil.copytree(VERSION_2 / name, Path("run")), tiny_tasks[name].data
    expected = json.loads((run / "metrics.json").read_text())
    scores = hornwork.evaluate(run, data)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    status, output, error = command(
        "train", "--run_dir=run", "--resume", f"--data={data}", "--json"
    )
    assert (status, "Resuming after step 7." in error) == (0, True)
    assert json.loads(output)["loss"] == pytest.approx(expected["loss"], abs=0.05)


@pytest.mark.parametrize(
    "run",
    [*sorted(VERSION_1.iterdir()), WITH_THRESHOLD / "identify", *sorted(VERSION_2.iterdir())],
    ids=lambda x: x.name,
)
def test_an_upgraded_run_names_every_flag_and_key_that_shaped_it(run):
    """So that a default which changes later cannot change an old run."""
    record = Run(run).read_record()
    task_class = registry.find(record["task"])
    named = {x.removeprefix("--").partition("=")[0] for x in Run(run).read_flags()}
    only_for_later_use = {"query", "pairs", "false_identification_rate", "export_histories"}
    assert {x.name for x in dataclasses.fields(task_class)} - named <= only_for_later_use
    assert stored.read(Run(run)).metadata["format_version"] == 2
    declared = typing.get_args(typing.get_type_hints(task_class.read_training)["return"])[-1]
    assert declared.__required_keys__ <= record.keys()


def test_the_flags_of_an_old_run_start_a_new_one(command, data):
    flags = WITH_THRESHOLD / "identify/run.flags"
    assert "--hold_out_identities" in flags.read_text()
    assert command("train", f"--flagfile={flags}", f"--data={data}", "--epochs=1")[0] == 0


def test_a_model_that_needs_a_missing_extra_names_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_nlp", None)
    status, _, error = command("predict", f"--run_dir={VERSION_1 / 'translate'}", "eins")
    assert (status, error.count("\n")) == (2, 1)
    assert "pip install '.[nlp]'" in error


@pytest.mark.slow
def test_a_bilstm_ignores_padding_without_a_warning_under_the_newest_keras():
    run, sentences = VERSION_1 / "classify_text", ["QQ", "it the it the 7"]
    result = python("-m", "hornwork", "predict", f"--run_dir={run}", *sentences, newest_keras=True)
    assert result.stderr == ""
    padded, (alone,) = json.loads(result.stdout.splitlines()[0]), hornwork.predict(run, "QQ")
    assert padded["classes"] == [pytest.approx(x, abs=1e-5) for x in alone["classes"]]


def test_a_newer_format_is_refused(runs, tmp_path):
    record = Run(runs("classify")).read_record()
    (tmp_path / "run.json").write_text(json.dumps({**record, "format_version": 3}))
    with pytest.raises(hornwork.UserError, match=r"format version 3.*Upgrade"):
        hornwork.load(tmp_path)

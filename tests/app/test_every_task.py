"""What every task does, through the shared runner."""

import csv
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import hornwork
from hornwork import serving, tasks
from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of, pick
from hornwork.runs import Run
from tests.app.examples import COLOURS


def probabilities(record):
    return [x["probability"] for x in sorted(record["classes"], key=lambda x: x["class"])]


# For each task: its main metric, and what in a prediction the SavedModel gives too.
ROWS = {
    "identify": ("recall_at_1", lambda record: record["embedding"]),
    "classify": ("top1", probabilities),
}
every_task = pytest.mark.parametrize("name", ROWS)


def test_every_task_has_a_row():
    assert list(ROWS) == list(tasks.TASKS)
    assert sorted(tasks.__all__) == sorted(tasks.TASKS.values())


@pytest.mark.parametrize("preset", files.PRESETS)
def test_presets_are_valid(preset):
    task_flag, *arguments = files.read(files.PRESETS[preset])
    cls = tasks.find(task_flag.removeprefix("--task="))
    values, words = parsing.parse(arguments, fields_of(cls))
    assert not words
    assert cls(**pick(cls, values)) != cls()


@every_task
def test_learns_and_writes_the_run_directory(name, runs):
    run = runs(name)
    assert {x.name for x in run.glob("[!.]*")} == {
        *("run.flags", "run.json", "metrics.json", "history.csv", "report.html", "model.keras"),
        *("tensorboard", "checkpoints", "saved_model"),
    }
    scores = json.loads((run / "metrics.json").read_text())
    assert scores[ROWS[name][0]] == 1
    record = json.loads((run / "run.json").read_text(encoding="utf-8"))
    assert (record["format_version"], record["task"]) == (1, name)
    assert record["class_names"] == sorted(COLOURS)
    history = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    assert [int(row["epoch"]) for row in history] == list(range(1, 13))
    assert float(history[-1]["val_loss"]) == pytest.approx(scores["loss"], abs=1e-5)


@every_task
def test_a_moved_run_needs_no_training_data(name, runs, data, tmp_path):
    run = shutil.copytree(runs(name), tmp_path / "moved")
    flags = run / "run.flags"
    flags.write_text(flags.read_text().replace(str(data), str(tmp_path / "gone")))
    scores = json.loads((run / "metrics.json").read_text())
    assert hornwork.evaluate(run, data / "val", batch_size=4) == pytest.approx(scores, abs=1e-5)
    with pytest.raises(hornwork.UserError, match="gone does not exist"):
        hornwork.evaluate(run)


@every_task
def test_saved_model_equals_predict(name, runs, data):
    paths = sorted((data / "val").glob("*/*0.png"))
    served = tf.saved_model.load(str(runs(name) / "saved_model"))
    pixels = np.stack([Image.open(path) for path in paths])
    records = hornwork.predict(runs(name), paths)
    assert [record["input"] for record in records] == list(map(str, paths))
    expected = [ROWS[name][1](record) for record in records]
    np.testing.assert_allclose(served.serve(pixels), expected, atol=1e-5)
    (output,) = served.signatures["serving_default"](images=tf.constant(pixels)).values()
    np.testing.assert_allclose(output, expected, atol=1e-5)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@every_task
def test_report_stands_alone_and_keeps_names_as_text(name, runs):
    page = Page(runs(name) / "report.html")
    assert page.links
    assert all(link.startswith("data:image/png") for link in page.links)
    assert not page.tags & {"b", "i", "script"}
    assert set(COLOURS) <= set(page.texts)


def test_gallery_names_the_nearest_identities(runs, data):
    (record,) = hornwork.predict(
        runs("identify"), data / "val/blé 青/<i>0.png", gallery=data / "train", top_k=2
    )
    first, second = record["matches"]
    assert first["identity"] == "blé 青" != second["identity"]
    assert first["similarity"] > second["similarity"]


def test_classes_are_served_by_name(runs, data):
    served = tf.saved_model.load(str(runs("classify") / "saved_model"))
    assert [x.decode() for x in served.class_names().numpy()] == sorted(COLOURS)
    records = hornwork.predict(runs("classify"), data / "val/blé 青")
    assert [record["classes"][0]["class"] for record in records] == ["blé 青"] * 3


def test_a_wrong_export_is_refused_and_the_old_one_kept(runs, tmp_path, monkeypatch):
    run = shutil.copytree(runs("identify"), tmp_path / "run")
    before = (run / "saved_model/saved_model.pb").read_bytes()
    write = serving._write
    monkeypatch.setattr(
        serving, "_write", lambda model, x, path: write(model, x._replace(finish=tf.negative), path)
    )
    with pytest.raises(hornwork.UserError, match="differs from the Keras model"):
        hornwork.export(run)
    assert (run / "saved_model/saved_model.pb").read_bytes() == before


def test_a_newer_format_is_refused(runs, tmp_path):
    record = Run(runs("classify")).read_record()
    (tmp_path / "run.json").write_text(json.dumps({**record, "format_version": 2}))
    with pytest.raises(hornwork.UserError, match=r"format version 2.*Upgrade"):
        hornwork.load(tmp_path)

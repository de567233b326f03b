"""What every task on images does, through the shared runner."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import hornwork
from hornwork import serving, tasks
from hornwork.data.text_regions import find_boxes
from hornwork.flags import files, parsing
from hornwork.flags.fields import fields_of, pick, values_of
from hornwork.runs import Run
from tests.app import records, texts
from tests.app.examples import COLOURS, Page
from tests.support import python


def in_records(read, folder="val"):
    """For a task whose inputs are images."""

    def compare(run, data, output):
        paths = sorted(x for x in (data / folder).rglob("*0.png") if x.parent.name != "masks")
        records = hornwork.predict(run, paths, output=output)
        assert [record["input"] for record in records] == list(map(str, paths))
        return {"images": np.stack([Image.open(x) for x in paths])}, list(map(read, records))

    return compare


def probabilities(record):
    return [x["probability"] for x in sorted(record["classes"], key=lambda x: x["class"])]


def generated(run, data, output):
    (record,) = hornwork.predict(run, "blé 青", output=output, count=2, sample_seed=3)
    noise = np.random.default_rng(3).standard_normal((2, 4), np.float32)
    return {"noise": noise, "labels": np.int32([2, 2])}, [Image.open(x) for x in record["images"]]


# For each task: its main metric, and a request to the SavedModel with what `predict` gave for it.
ROWS = {
    "identify": ("recall_at_1", in_records(lambda record: record["embedding"])),
    "classify": ("top1", in_records(probabilities)),
    "segment": ("mean_iou", in_records(lambda record: Image.open(record["mask"]))),
    "keypoints": ("pck", in_records(lambda x: list(x["instances"][0]["keypoints"].values()))),
    "generate": ("recognised", generated),
    "translate_images": ("recognised", in_records(lambda x: Image.open(x["image"]), "testA")),
    "stylize": ("style_loss_ratio", in_records(lambda record: Image.open(record["image"]))),
    "detect_text": ("f1", in_records(lambda record: [x["corners"] for x in record["boxes"]])),
}
every_task = pytest.mark.parametrize("name", ROWS)
WITHOUT_NAMES = ("translate_images", "stylize", "detect_text")


def test_every_task_has_a_row():
    assert [*ROWS, *texts.TASKS, *records.TASKS] == list(tasks.TASKS)
    assert set(tasks.__all__) == {*tasks.TASKS.values(), "Endpoint", "Task", "flag"}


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
        *(["samples"] if name == "generate" else []),
    }
    scores = json.loads((run / "metrics.json").read_text())
    main = scores[ROWS[name][0]]
    assert main < 0.2 if name == "stylize" else main > 0.95
    record = json.loads((run / "run.json").read_text(encoding="utf-8"))
    assert (record["format_version"], record["task"]) == (1, name)
    names = record.get("class_names") or record.get("keypoint_names")
    assert names == (None if name in WITHOUT_NAMES else sorted(COLOURS))
    history = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    assert [int(row["epoch"]) for row in history] == list(range(1, 13))
    assert {x: float(history[-1][f"val_{x}"]) for x in scores} == pytest.approx(scores, abs=1e-5)


@every_task
def test_a_moved_run_needs_no_training_data(name, runs, tiny_tasks, tmp_path):
    data = tiny_tasks[name].data
    run = shutil.copytree(runs(name), tmp_path / "moved")
    flags = run / "run.flags"
    flags.write_text(flags.read_text().replace(str(data), str(tmp_path / "gone")))
    scores = json.loads((run / "metrics.json").read_text())
    assert hornwork.evaluate(run, data, batch_size=4) == pytest.approx(scores, abs=1e-4)
    with pytest.raises(hornwork.UserError, match="gone does not exist"):
        hornwork.evaluate(run)


@every_task
def test_saved_model_equals_predict(name, runs, tiny_tasks, tmp_path):
    task = tiny_tasks[name]
    request, expected = ROWS[name][1](
        runs(name), Path(task.data), tmp_path if task.writes_files else ""
    )
    served = tf.saved_model.load(str(runs(name) / "saved_model"))
    tensors = {key: tf.constant(x) for key, x in request.items()}
    (by_signature,) = served.signatures["serving_default"](**tensors).values()
    for output in (served.serve(*request.values()), by_signature):
        output = np.argmax(output, axis=-1) if name == "segment" else output
        if name == "detect_text":
            output = [
                find_boxes(x, 0.5, 0.7, 0.6).corners.astype(float).round(1) for x in output.numpy()
            ]
        np.testing.assert_allclose(output, np.stack(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "backend", "flags"),
    [
        ("segment", "jax", ["--precision=mixed_float16", "--devices=2", "--loss=edge_ohem"]),
        ("keypoints", "torch", ["--precision=mixed_bfloat16", "--flip", "--flip_average"]),
        ("generate", "tensorflow", ["--precision=mixed_float16", "--devices=2", "--mode=wgangp"]),
        ("translate_images", "torch", ["--precision=mixed_bfloat16"]),
        ("stylize", "jax", ["--precision=mixed_float16", "--devices=2"]),
    ],
)
@pytest.mark.slow
def test_other_backends_devices_and_precisions(name, backend, flags, tiny_tasks, tmp_path):
    values = {"task": name, **values_of(tiny_tasks[name]), "epochs": 1, "repeats": 1}
    arguments = [*files.render(values).splitlines(), *flags, f"--run_dir={tmp_path}", "--json"]
    scores = json.loads(python("-m", "hornwork", "train", *arguments, backend=backend).stdout)
    assert hornwork.evaluate(tmp_path) == pytest.approx(scores, abs=0.02)


@every_task
def test_report_stands_alone_and_keeps_names_as_text(name, runs):
    page = Page(runs(name) / "report.html")
    assert page.links
    assert all(link.startswith("data:image/png") for link in page.links)
    assert not page.tags & {"b", "i", "script"}
    assert ({"<i>0.png"} if name in WITHOUT_NAMES else set(COLOURS)) <= set(page.texts)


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
    write = serving.write

    def write_negated(endpoints, path):
        serve = endpoints["serve"]
        write({"serve": serve._replace(function=lambda *x: -serve.function(*x))}, path)

    monkeypatch.setattr(serving, "write", write_negated)
    with pytest.raises(hornwork.UserError, match="differs from the Keras model"):
        hornwork.export(run)
    assert (run / "saved_model/saved_model.pb").read_bytes() == before


def test_a_newer_format_is_refused(runs, tmp_path):
    record = Run(runs("classify")).read_record()
    (tmp_path / "run.json").write_text(json.dumps({**record, "format_version": 2}))
    with pytest.raises(hornwork.UserError, match=r"format version 2.*Upgrade"):
        hornwork.load(tmp_path)

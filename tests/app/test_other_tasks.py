"""What every task on text, tables or sounds does, through the shared runner."""

import json
import math
import shutil

import pytest

import hornwork
from hornwork import UserError
from hornwork.flags import files
from hornwork.flags.fields import values_of
from tests.app import records, texts
from tests.app.examples import Page
from tests.support import python

LEARNED = {
    "language_model": lambda x: x["bits_per_character"] < 0.1,
    "classify_text": lambda x: x["accuracy"] == x["f1"] == 1,
    "tag": lambda x: x["f1"] > 0.95,
    "link": lambda x: x["f1"] > 0.95,
    "translate": lambda x: x["bleu"] > 90,
    "regress": lambda x: x["r2"] > 0.95,
    "classify_audio": lambda x: x["top1"] == 1,
    "recommend_social": lambda x: x["rmse"] < 0.2,
    "recommend_next": lambda x: x["ndcg_at_10"] > 0.95,
}
every_task = pytest.mark.parametrize("name", texts.TASKS | records.TASKS)


@every_task
def test_learns_and_a_moved_run_scores_the_same(name, runs, tiny_tasks, tmp_path):
    run, data = shutil.copytree(runs(name), tmp_path / "moved"), tiny_tasks[name].data
    scores, flags = json.loads((run / "metrics.json").read_text()), run / "run.flags"
    assert LEARNED[name](scores), scores
    flags.write_text(flags.read_text().replace(str(data), str(tmp_path / "gone")))
    assert hornwork.evaluate(run, data, batch_size=5) == pytest.approx(scores, abs=1e-4)
    with pytest.raises(UserError, match="gone does not exist"):
        hornwork.evaluate(run)


@every_task
def test_the_report_keeps_text_as_text(name, runs):
    page = Page(runs(name) / "report.html")
    assert not page.tags & {"b", "i", "script"}
    assert any(texts.MARKUP in x or "<i>" in x for x in page.texts)


@pytest.mark.parametrize(
    ("name", "backend", "flags"),
    [
        (
            "language_model",
            "torch",
            ["--precision=mixed_bfloat16", "--cutoffs=8", "--max_tokens=4"],
        ),
        ("link", "jax", ["--precision=mixed_float16", "--devices=2"]),
        ("regress", "torch", ["--precision=mixed_float16", "--loss=smooth_l1"]),
        ("classify_audio", "jax", ["--precision=mixed_bfloat16"]),
        ("recommend_social", "tensorflow", ["--precision=mixed_float16", "--devices=2"]),
        ("recommend_next", "jax", ["--precision=mixed_float16", "--devices=2"]),
    ],
)
@pytest.mark.slow
def test_other_backends_devices_and_precisions(name, backend, flags, tiny_tasks, tmp_path):
    values = {"task": name, **values_of(tiny_tasks[name]), "epochs": 1, "repeats": 1}
    arguments = [*files.render(values).splitlines(), *flags, f"--run_dir={tmp_path}", "--json"]
    scores = json.loads(python("-m", "hornwork", "train", *arguments, backend=backend).stdout)
    assert math.isfinite(scores["loss"])
    assert hornwork.evaluate(tmp_path) == pytest.approx(scores, rel=1e-3)

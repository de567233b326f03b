"""Every task's interval and baseline, and the rows of `evaluate --output`."""

import csv
import json
import math
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import hornwork
from hornwork.report.meanings import meaning_of
from hornwork.tasks import registry
from hornwork.tasks.generate.scores import sample_scores
from hornwork.tasks.translate import bleu
from tests.app.tasks.identify.test_protocols import FILES, PAIRS, write_images
from tests.app.tasks.segment.tiny import write_masks

WITHOUT_ROWS = {"generate", "language_model", "stylize", "translate_images"}
RANGES = {"bleu": (0, 100), "r2": (-math.inf, 1)}
RANGES |= dict.fromkeys(("rmse", "bits_per_character", "style_loss_ratio"), (0, math.inf))


def stored_scores(run):
    return json.loads((run / "metrics.json").read_text(encoding="utf-8"))


def evaluated(run, folder, *data, **flags):
    scores = hornwork.evaluate(run, *data, output=folder / "rows.csv", **flags)
    with (folder / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    losses = [float(x["loss"]) for x in rows]
    assert losses == sorted(losses, reverse=True)
    return scores, rows


def check_headline(scores):
    (name,) = (x.removesuffix("_low") for x in scores if x.endswith("_low"))
    least, most = RANGES.get(name, (0, 1))
    values = [least, scores[f"{name}_low"], scores[name], scores[f"{name}_high"], most]
    assert values == pytest.approx(sorted(values), abs=1e-6)
    assert least <= scores.get(f"{name}_baseline", least) <= most
    assert [x for x in scores if "/" not in x and not meaning_of(x)] == []
    return name


@pytest.mark.parametrize("name", registry.TASKS)
def test_the_headline_has_an_interval_and_every_score_a_meaning(name, runs):
    headline = check_headline(scores := stored_scores(runs(name)))
    assert (f"{headline}_baseline" in scores) == (name != "detect_text")


@pytest.mark.parametrize("name", [x for x in registry.TASKS if x not in WITHOUT_ROWS])
def test_evaluate_lists_every_example_at_any_batch_size(name, runs, tiny_tasks, tmp_path):
    scores, rows = evaluated(runs(name), tmp_path, batch_size=5)
    assert len(rows) == len(tiny_tasks[name].read_training(0)[1])
    assert all(x["input"] for x in rows)
    assert scores == pytest.approx(stored_scores(runs(name)), abs=1e-3)


def test_a_wrong_mask_comes_first(runs, tmp_path):
    data = write_masks(tmp_path / "data", np.full((3, 8, 8), [[[0]], [[0]], [[1]]]))
    Image.new("L", (8, 8), 2).save(data / "masks/<i>2.png")
    scores, rows = evaluated(runs("segment"), tmp_path, data)
    assert rows[0]["input"].endswith("<i>2.png")
    assert np.mean([float(x["loss"]) for x in rows]) == pytest.approx(scores["loss"])
    assert scores["mean_iou_baseline"] == pytest.approx((2 / 3 + 0) / 2)


def test_a_random_neighbor(runs, tmp_path):
    assert stored_scores(runs("identify"))["recall_at_1_baseline"] == pytest.approx(2 / 8)
    write_images(tmp_path / "q", ["1_c1.png", "2_c1.png", "3_c1.png"])
    write_images(tmp_path / "g", ["1_c1.png", "1_c2.png", "2_c2.png", "2_c3.png"], seed=1)
    flags = {"query": tmp_path / "q", "gallery": tmp_path / "g"}
    scores, rows = evaluated(runs("identify"), tmp_path, **flags)
    assert (check_headline(scores), len(rows)) == ("recall_at_1", 3)
    assert scores["recall_at_1_baseline"] == pytest.approx((1 / 3 + 2 / 4) / 2)


@pytest.mark.parametrize(("text", "name"), [(PAIRS, "accuracy"), (PAIRS[4:], "roc_auc")])
def test_pairs(text, name, runs, tmp_path, save):
    write_images(tmp_path / "lfw", FILES)
    scores, rows = evaluated(runs("identify"), tmp_path, tmp_path / "lfw", pairs=save("p", text))
    assert (check_headline(scores), scores[f"{name}_baseline"]) == (name, 0.5)
    assert np.mean([float(x["loss"]) for x in rows]) == pytest.approx(1 - scores["roc_auc"])


def test_the_mean_pose(runs, tiny_tasks):
    instances = tiny_tasks["keypoints"].read_training(0)[1].labeled  # Their boxes are all 17 × 15.
    points = np.stack([x.keypoints[:, :2] for x in instances])
    expected = np.mean(np.linalg.norm(points - points.mean(axis=0), axis=-1) <= 0.2 * 17)
    assert stored_scores(runs("keypoints"))["pck_baseline"] == pytest.approx(expected)


def test_the_mean_rating(runs, tiny_tasks):
    training, validation, _ = tiny_tasks["recommend_social"].read_training(0)
    expected = np.sqrt(np.mean((validation.values - training.values.mean()) ** 2))
    assert stored_scores(runs("recommend_social"))["rmse_baseline"] == pytest.approx(expected)


def test_character_frequencies(runs, tiny_tasks):
    text = tiny_tasks["language_model"].read_training(0)[1]
    expected = -sum(n / len(text) * math.log2(n / len(text)) for n in Counter(text).values())
    scores = stored_scores(runs("language_model"))
    assert scores["bits_per_character_baseline"] == pytest.approx(expected)


def test_the_interval_of_identical_sentences_is_their_bleu():
    arguments = ["a b c x e f"] * 3, ["a b c d e f g"] * 3, "en", "auto"
    assert bleu.interval(*arguments, np.arange(3)) == pytest.approx([bleu.score(*arguments)] * 2)


def test_samples_without_classes_are_judged_by_coverage():
    real = np.array([[0.0], [2.0], [4.0], [6.0]])
    scores = sample_scores(real, real + 0.5, np.zeros(4, int)).with_headline()
    values = [scores[f"coverage_error{x}"] for x in ("_low", "", "_high", "_baseline")]
    assert values == pytest.approx([0.25, 0.25, 0.25, 1])

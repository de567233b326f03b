import dataclasses

import numpy as np
import pytest
from PIL import Image

import hornwork
from hornwork import training
from hornwork.tasks.generate.scores import sample_scores
from tests.app.examples import assert_serves
from tests.support import normal


@pytest.mark.parametrize("mode", ["vanilla", "lsgan", "wgan", "wgangp", "hinge", "logistic"])
@pytest.mark.slow
def test_every_mode_trains(mode, tiny_tasks):
    task = dataclasses.replace(tiny_tasks["generate"], mode=mode, conditional=False, epochs=2)
    examples, _, metadata = task.read_training(0)
    (real,) = task.training_batch(examples, np.arange(24), np.random.default_rng(0), metadata)
    model = task.build_model(metadata)
    before = model.generator.get_weights()[0]
    assert np.isfinite(training.fit(model, real, recipe=task)[-1]["loss"])
    assert (model.generator.get_weights()[0] != before).any()


def test_scores_tell_copies_collapse_and_wrong_classes():
    labels = np.arange(200) % 2
    real, fresh = (normal(200, 8, seed=seed) + 5 * labels[:, None] for seed in (0, 1))
    good = sample_scores(real, fresh, labels)
    assert good == pytest.approx(dict.fromkeys(good, 1), abs=0.1)
    assert sample_scores(real, real, labels)["novelty"] < 0.01
    assert sample_scores(real, fresh[labels], labels)["diversity"] < 0.01
    assert sample_scores(real, fresh[::-1], labels)["recognised"] == 0


def test_each_epoch_has_a_grid_and_classes_are_asked_for_by_name(runs, tmp_path):
    run = runs("generate")
    assert [Image.open(x).size for x in (run / "samples").iterdir()] == [(100, 30)] * 12
    records = hornwork.predict(run, output=tmp_path / "all", count=1)
    colors = [np.mean(Image.open(x["images"][0]), axis=(0, 1)).argmax() for x in records]
    assert colors == [0, 1, 2]
    with pytest.raises(hornwork.UserError, match="no class 'cat'"):
        hornwork.predict(run, "cat", output=tmp_path / "cats")


def test_the_saved_model_equals_predict(runs, tmp_path):
    run = runs("generate")
    (record,) = hornwork.predict(run, "blé 青", output=tmp_path, count=2, sample_seed=3)
    noise = np.random.default_rng(3).standard_normal((2, 4), np.float32)
    request = {"noise": noise, "labels": np.int32([2, 2])}
    assert_serves(run, request, [Image.open(x) for x in record["images"]])

import dataclasses
import shutil

import numpy as np
import pytest
from PIL import Image

import hornwork
from tests.app.examples import COLOURS, assert_serves, predict_images
from tests.app.tasks.stylize.tiny import BLUE


def test_the_saved_model_equals_predict(runs, tiny_tasks, tmp_path):
    run, data = runs("stylize"), tiny_tasks["stylize"].data
    request, records = predict_images(run, f"{data}/val", tmp_path)
    expected = [Image.open(x["image"]) for x in records]
    assert_serves(run, request, expected)


def test_a_style_is_kept_in_the_run_and_the_backbone_is_frozen(runs, tiny_tasks, tmp_path):
    task, run = tiny_tasks["stylize"], runs("stylize")
    model = hornwork.load(run)
    np.testing.assert_allclose(model.style.numpy().mean(axis=(0, 1, 2)), BLUE, atol=5)
    assert set(map(id, model.trainable_weights)) == set(map(id, model.painter.weights))
    red = shutil.copy(f"{task.data}/val/{next(iter(COLOURS))}/<i>0.png", tmp_path)
    (record,) = hornwork.predict(run, red, output=tmp_path / "out")
    made = np.asarray(Image.open(record["image"]))
    assert (made.shape, made.mean(axis=(0, 1)).argmax()) == ((10, 12, 3), 2)
    with pytest.raises(hornwork.UserError, match="--style is required"):
        hornwork.train(dataclasses.replace(task, style=""), tmp_path / "run")

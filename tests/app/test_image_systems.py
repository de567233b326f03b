"""What is particular to translation, style transfer, skipping and the example on crowds."""

import dataclasses
import json
import shutil
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from keras import ops
from PIL import Image

import hornwork
from hornwork.data.domains import list_domains
from hornwork.flags.fields import FlagError
from hornwork.models.images.ugatit import UGATIT
from hornwork.tasks import Classify
from hornwork.tasks.sample_scores import edge_correlations
from hornwork.training.devices.on_tensorflow import BackendDevices
from tests.app.examples import COLOURS, write_classes
from tests.support import TESTS, normal, python

RED, _, BLUE = COLOURS.values()


def test_each_of_ugatits_losses_moves_one_side_only():
    model, inputs = UGATIT(8, 2, 1, 1.0, 1.0, 1.0), (normal(2, 8, 8, 3), normal(2, 8, 8, 3, seed=1))
    with tf.GradientTape(persistent=True) as tape:
        terms = [ops.sum(x) for x in model(inputs, training=True)]

    def moves(term, network):
        weights = [x.value for x in network.trainable_weights]
        gradients = tape.gradient(term, weights, unconnected_gradients="zero")
        return any(np.any(x) for x in gradients)

    networks = model.to_a, model.to_b, model.critic_a, model.critic_b
    moved = [[moves(term, x) for x in networks] for term in terms]
    assert moved == [[False, False, True, True]] + 4 * [[True, True, False, False]]


def test_translation_goes_both_ways(runs, tiny_tasks, tmp_path):
    run, data = runs("translate_images"), tiny_tasks["translate_images"].data
    for source, to, colour in [("A", "B", BLUE), ("B", "A", RED)]:
        path = f"{data}/test{source}/<i>0.png"
        (record,) = hornwork.predict(run, path, to=to, output=tmp_path / to)
        made = np.asarray(Image.open(record["image"]))
        assert made.mean(axis=(0, 1)).argmax() == np.argmax(colour)
    served = tf.saved_model.load(str(run / "saved_model"))
    np.testing.assert_allclose(served.to_a(np.asarray(Image.open(path))[None])[0], made, atol=1)


def test_the_domains_folders(tmp_path):
    write_classes(tmp_path, 2, {"Train_A": RED, "trainb": BLUE})
    training, validation = list_domains(str(tmp_path))
    assert ([x.class_name for x in training], validation) == (list("AABB"), None)
    write_classes(tmp_path, 1, {"testA": RED})
    with pytest.raises(hornwork.UserError, match="testA, but not the other"):
        list_domains(str(tmp_path))


def test_edges_agree_under_a_change_of_light_but_not_of_scene():
    first, second = np.random.default_rng(0).uniform(0, 255, (2, 1, 64, 64, 3))
    assert edge_correlations(first, 60 - first / 5) == pytest.approx(1)
    assert edge_correlations(first, second) == pytest.approx(0, abs=0.1)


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


@pytest.mark.slow
def test_a_heavy_penalty_skips_every_block(tiny_tasks, data, tmp_path):
    task = dataclasses.replace(tiny_tasks["classify"], blocks=(1, 1), skip_alpha=20.0, repeats=2)
    with mock.patch.object(
        BackendDevices, "_compile", autospec=True, side_effect=BackendDevices._compile
    ) as compiling:
        scores = hornwork.train(task, tmp_path)
    assert compiling.call_count < task.epochs  # Not once for each validation.
    assert scores["blocks_computed"] == 0
    assert scores["top1"] > 0.95
    on_jax = python("-m", "hornwork", "evaluate", f"--run_dir={tmp_path}", "--json", backend="jax")
    assert json.loads(on_jax.stdout) == pytest.approx(scores, abs=1e-4)
    with pytest.raises(FlagError, match="--skip_alpha needs --backbone=resnet"):
        Classify(backbone="convnet", skip_alpha=0.1)


@pytest.mark.slow
def test_the_example_finds_more_of_a_crowd_with_sets(tmp_path):
    script = TESTS.parent / "examples/crowded_digits.py"
    lines = python(
        script, f"--output={tmp_path}", "--scenes=1000", "--epochs=4"
    ).stdout.splitlines()
    one_box, _, sets = (float(line.split()[-3]) for line in lines[-3:])
    assert sets > one_box + 0.1
    served = tf.saved_model.load(str(tmp_path / "saved_model"))
    assert served.serve(np.zeros((3, 48, 48, 1), "float32")).shape == (3, 10, 6)

import numpy as np
import pytest
import tensorflow as tf
from keras import ops
from PIL import Image

import hornwork
from hornwork.models.images.ugatit import UGATIT
from hornwork.tasks.translate_images.domains import FORMAT
from hornwork.tasks.translate_images.scores import edge_correlations
from tests.app.examples import assert_serves, predict_images, write_classes
from tests.app.tasks.translate_images.tiny import BLUE, RED
from tests.support import normal


def test_the_saved_model_equals_predict(runs, tiny_tasks, tmp_path):
    run, data = runs("translate_images"), tiny_tasks["translate_images"].data
    request, records = predict_images(run, f"{data}/testA", tmp_path)
    expected = [Image.open(x["image"]) for x in records]
    assert_serves(run, request, expected)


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
    for source, to, color in [("A", "B", BLUE), ("B", "A", RED)]:
        path = f"{data}/test{source}/<i>0.png"
        (record,) = hornwork.predict(run, path, to=to, output=tmp_path / to)
        made = np.asarray(Image.open(record["image"]))
        assert made.mean(axis=(0, 1)).argmax() == np.argmax(color)
    served = tf.saved_model.load(str(run / "saved_model"))
    np.testing.assert_allclose(served.to_a(np.asarray(Image.open(path))[None])[0], made, atol=1)


def test_the_domains_folders(tmp_path):
    write_classes(tmp_path, 2, {"Train_A": RED, "trainb": BLUE})
    training, validation = FORMAT.find(str(tmp_path))
    assert ([x.class_name for x in FORMAT.files_in(training)], validation) == (list("AABB"), None)
    write_classes(tmp_path, 1, {"testA": RED})
    with pytest.raises(hornwork.UserError, match="testA, but not the other"):
        FORMAT.find(str(tmp_path))


def test_edges_agree_under_a_change_of_light_but_not_of_scene():
    first, second = np.random.default_rng(0).uniform(0, 255, (2, 1, 64, 64, 3))
    assert edge_correlations(first, 60 - first / 5) == pytest.approx(1)
    assert edge_correlations(first, second) == pytest.approx(0, abs=0.1)

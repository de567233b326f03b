import dataclasses
from unittest import mock

import numpy as np
import pytest

import hornwork
from hornwork.flags.fields import FlagError
from hornwork.tasks import Identify, fitting
from hornwork.tasks.identify import embedding
from tests.app.examples import Page, assert_serves, predict_images, write_classes


def test_the_saved_model_equals_predict(runs, tiny_tasks):
    run, data = runs("identify"), tiny_tasks["identify"].data
    request, records = predict_images(run, f"{data}/val")
    expected = [x["embedding"] for x in records]
    assert_serves(run, request, expected)


def test_gallery_names_the_nearest_identities(runs, data):
    (record,) = hornwork.predict(
        runs("identify"), data / "val/blé 青/<i>0.png", gallery=data / "train", top_k=2
    )
    first, second = record["matches"]
    assert first["identity"] == "blé 青" != second["identity"]
    assert first["similarity"] > second["similarity"]


@pytest.mark.slow
def test_identify_learns_with_sparse_updates(tiny_tasks, tmp_path):
    task = dataclasses.replace(tiny_tasks["identify"], sample_rate=0.7, sparse_updates=True)
    assert hornwork.train(task, tmp_path)["recall_at_1"] > 0.95
    assert hornwork.load(tmp_path).sparse_updates
    for changes in ({"sample_rate": 1}, {"accumulate": 2}, {"optimizer": "adadelta"}):
        with pytest.raises(FlagError, match=next(iter(changes))):
            dataclasses.replace(task, **changes)


def test_validation_is_embedded_once_for_each_epoch(tiny_tasks, tmp_path):
    with mock.patch.object(embedding, "embed", wraps=embedding.embed) as embed:
        scores = hornwork.train(dataclasses.replace(tiny_tasks["identify"], epochs=2), tmp_path)
    assert embed.call_count == 2
    assert hornwork.evaluate(tmp_path) == pytest.approx(scores, abs=1e-5)


def test_whole_identities_are_held_out(tmp_path, capsys):
    data = write_classes(tmp_path, 3, {str(n): (n + 20, 50, 50) for n in range(10)})
    task = Identify(data=data, validation_split=0.3)
    training, validation, metadata = task.read_training(0)
    assert (len(training), len(validation)) == (21, 9)
    assert len({*metadata["class_names"], *validation.class_names}) == 10
    assert task.read_validation("", metadata).keys == validation.keys
    warnings = capsys.readouterr().err
    assert "has 27 impostor pairs, and --false_accept_rate=0.001 needs 3,000" in warnings
    assert "optimistic" not in warnings


def test_three_identities_are_too_few_to_hold_two_out(data, capsys):
    task = Identify(data=data / "train", false_accept_rate=0.2)
    training, validation, _ = task.read_training(0)
    assert training.class_names == validation.class_names
    assert "optimistic for new people" in capsys.readouterr().err


def test_the_report_shows_the_threshold_and_the_hardest_pairs(runs):
    texts = Page(runs("identify") / "report.html").texts
    assert "Hardest pairs" in texts
    assert any("of the 9 genuine pairs, and 0 of the 27 impostor pairs" in x for x in texts)


def test_batches_of_identities_stay_whole_when_turned(tiny_tasks):
    changes = {"images_per_identity": 2, "batch_size": 4, "turned_classes": True, "flip": False}
    task = dataclasses.replace(tiny_tasks["identify"], **changes)
    examples, _, metadata = task.read_training(0)
    batches = fitting.prepare(task, examples, metadata, 0).batches
    for step in range(batches.steps):
        a, b, c, d = np.asarray(batches.part(step, 0)[1])
        assert a == b != c == d
    with pytest.raises(hornwork.UserError, match="at most 6"):
        fitting.prepare(dataclasses.replace(task, batch_size=8), examples, metadata, 0)
    with pytest.raises(FlagError, match="--images_per_identity"):
        dataclasses.replace(tiny_tasks["identify"], pair_loss="supcon")


@pytest.mark.slow
def test_identify_learns_with_adaface_and_triplets(tiny_tasks, tmp_path):
    changes = {"images_per_identity": 2, "batch_size": 6, "adaptive_margin": 0.4}
    task = dataclasses.replace(tiny_tasks["identify"], pair_loss="hard_triplet", **changes)
    assert hornwork.train(task, tmp_path)["recall_at_1"] > 0.95
    assert hornwork.load(tmp_path).pair_loss.get_config()["mining"] == "hard"

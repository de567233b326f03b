import dataclasses
from unittest import mock

import pytest

import hornwork
from hornwork.flags.fields import FlagError
from hornwork.tasks import Identify
from tests.app.examples import assert_serves, predict_images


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
    with mock.patch.object(Identify, "_embed", autospec=True, side_effect=Identify._embed) as embed:
        scores = hornwork.train(dataclasses.replace(tiny_tasks["identify"], epochs=2), tmp_path)
    assert embed.call_count == 2
    assert hornwork.evaluate(tmp_path) == pytest.approx(scores, abs=1e-5)

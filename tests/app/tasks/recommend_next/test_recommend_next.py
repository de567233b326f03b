import dataclasses
import shutil

import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.data.tables import table_files
from hornwork.tasks.recommend_next.events import read_times
from tests.app.examples import CYCLE, MARKUP, served, write_table


def test_items_are_recommended_and_matched_as_the_saved_model_does(runs, tmp_path):
    run, history = runs("recommend_next"), [MARKUP, "unheard of", "é", "0"]
    rows = [("guest", item, f"2024-01-0{day}") for day, item in enumerate(history, 1)]
    events = write_table(tmp_path / "a.csv", [("user", "item", "timestamp"), *rows[::-1]])
    assert "for_users" not in served(run).signatures
    hornwork.export(run := shutil.copytree(run, tmp_path / "run"), export_histories=True)
    candidates, model = ("<i>0", "<i>6", "unheard of"), served(run)
    guest, known = hornwork.predict(run, [events, "u3"], candidates=candidates)
    names = [x["item"] for x in guest["items"]]
    assert (names[0], len(names), set(names) & set(history)) == ("<i>0", 9, set())
    assert known["items"][0]["item"] == CYCLE[3 + 5]
    for record, answer in [
        (guest, model.serve([[*history, ""]])),
        (known, model.for_users(["u3"])),
    ]:
        probabilities = [x["probability"] for x in record["items"]]
        assert answer["items"][0, 0] == record["items"][0]["item"]
        np.testing.assert_allclose(
            answer["probabilities"][0, : len(probabilities)], probabilities, atol=1e-5
        )
    right, wrong, unknown = guest["match_scores"].values()
    by_name = {x["item"]: x["probability"] for x in guest["items"]}
    assert right - wrong == pytest.approx(np.log(by_name["<i>0"] / by_name["<i>6"]), abs=1e-3)
    np.testing.assert_allclose(model.match([history], [candidates]), [[right, wrong, 0]], atol=1e-4)
    assert unknown == 0


def test_a_stranger_gets_the_popular_items(runs):
    (record,) = hornwork.predict(runs("recommend_next"), "stranger", top_k=2)
    assert record["by_popularity"]
    assert [x["probability"] for x in record["items"]] == pytest.approx([1 / 12] * 2)


def test_the_last_event_is_not_trained_on(tiny_tasks, tmp_path):
    rows = [("u", "d", 9), ("u", "b", 2), ("u", "a", 2), ("u", "c", 1), ("alone", "e", 1)]
    data = write_table(tmp_path / "a.csv", [("user", "item", "timestamp"), *rows])
    task = dataclasses.replace(tiny_tasks["recommend_next"], data=str(data))
    training, validation, metadata = task.read_training(0)
    assert metadata["items"] == ["a", "b", "c", "e"]
    assert [x.tolist() for x in training.histories] == [[3, 2, 1]]
    assert {user: x.tolist() for user, x in validation.items()} == {"u": [3, 2, 1, 0]}


def test_times_are_numbers_or_dates(save):
    def times(*cells):
        table = table_files.read_full_table(
            save("a.csv", "\n".join(["t", *cells])), {"": "t"}, "utf-8"
        )
        return read_times(table, "t", "auto", "auto").tolist()

    assert times("9", "10") == [9, 10]
    assert times("1970-01-02", "1970-01-01 01:00:05+01:00") == [86400, 5]
    assert times("13.01.1970") == [12 * 86400]
    for date in ("01/02/2024", "01.02.2024", "12.2023"):
        with pytest.raises(UserError, match=r"line 2: .*(--date_order|2024-12-31)"):
            times(date)

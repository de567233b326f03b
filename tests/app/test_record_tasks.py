"""What the tasks on tables, molecules, sounds and users do, through the shared runner."""

import dataclasses
import json

import numpy as np
import pytest
import soundfile

import hornwork
from hornwork import UserError
from hornwork.tasks import Regress
from tests.app import records
from tests.app.examples import served
from tests.app.records import CYCLE, MARKUP
from tests.app.texts import write, write_table


def test_rows_are_predicted_in_the_targets_units_as_the_saved_model_does(runs, tmp_path):
    table = "Tissue;expr_b;EXPR A;mut_<i>;mut_a;drug\nBLÉ;0;0,5;0;1;CCO\nnew;0;NA;0;0;C\n"
    run = runs("regress")
    found = hornwork.predict(run, write(tmp_path / "new.csv", table))
    assert [x["line"] for x in found] == [2, 3]
    predictions, model = [x["prediction"] for x in found], served(run)
    assert predictions[0] == pytest.approx(1000 + 10 - 10 + 10 + 2.5, abs=3)
    assert model.number_columns().numpy().tolist() == [b"mut_a", b"mut_<i>", b"expr_a", b"expr_b"]
    numbers, graphs = [[1, 0, 0.5, 0], [0, 0, np.nan, 0]], Regress.molecule_arrays(["CCO", "C"])
    answer = model.serve(np.array(numbers), [["blé"], ["other"]], *graphs.values())
    np.testing.assert_allclose(answer, predictions, atol=1e-3)
    with pytest.raises(UserError, match="has no column 'mut_<i>'"):
        hornwork.predict(run, write(tmp_path / "few.csv", "drug,mut_a\nC,1"))


def test_each_group_has_an_encoder_of_its_own_columns(runs):
    model = hornwork.load(runs("regress"))
    widths = [model.get_layer(f"group{n}_1").kernel.shape[0] for n in (1, 2, 3)]
    assert widths == [2, 2 + 1, 3]  # One expression has gaps, and there are three tissues.


def test_the_target_cannot_come_in_through_an_earlier_runs_features(runs, tiny_tasks):
    changes = {"init_from": runs("regress"), "target_column": "expr_b"}
    with pytest.raises(UserError, match="reads 'expr_b', which is no feature here"):
        dataclasses.replace(tiny_tasks["regress"], **changes).read_training(0)


def test_pairs_come_under_the_runs_header_or_none(runs, tmp_path):
    def predict(text):
        found = hornwork.predict(runs("recommend_social"), write(tmp_path / "a.csv", text))
        return [(x["user"], x["item"]) for x in found]

    assert predict("u0,é") == predict("Item;User\né;u0") == [("u0", "é")]
    with pytest.raises(UserError, match="may be a header"):
        predict("film,viewer\né,u0")


def test_sounds_are_classified_as_the_saved_model_does_however_they_are_padded(runs, tmp_path):
    run, sounds = runs("classify_audio"), [records.tone(700, 44100, 0.35, 2)]
    sounds.append(records.tone(150, 44100, 0.06, 2))
    for number, sound in enumerate(sounds):
        soundfile.write(tmp_path / f"{number}.wav", sound, 44100, "FLOAT")
    found = [x["classes"] for x in hornwork.predict(run, tmp_path)]
    assert [x[0]["class"] for x in found] == list(records.PITCHES)
    batch = np.stack([np.pad(x, [(0, 20000 - len(x)), (0, 0)]) for x in sounds])
    model = served(run)
    answer = model.serve(batch, 44100).numpy()
    np.testing.assert_allclose(answer.max(axis=1), [x[0]["probability"] for x in found], atol=1e-4)
    assert answer.argmax(axis=1).tolist() == [0, 1]


def test_newcomers_take_after_whom_they_trust_and_strangers_get_the_mean(runs):
    run, users = runs("recommend_social"), ["new0", "new1", "stranger", "u0"]
    items = [MARKUP, MARKUP, "unheard of", MARKUP]
    found = hornwork.predict(run, np.ravel([users, items], "F"))
    assert [x["unknown"] for x in found] == [[], [], ["user", "item"], []]
    cold, warm, neither, known = ratings = [x["prediction"] for x in found]
    assert cold + 0.5 < neither < warm - 0.5
    assert neither == pytest.approx(json.loads((run / "run.json").read_text())["rating"]["mean"])
    assert known == pytest.approx(1, abs=0.2)
    model = served(run)
    np.testing.assert_allclose(model.serve(users, items), ratings, atol=1e-5)


def test_side_features_place_an_item_that_nobody_rated(tiny_tasks, tmp_path):
    kinds = [(x, "ab"[n % 2]) for n, x in enumerate([*CYCLE, "even", "odd"])]
    features = write_table(tmp_path / "items.csv", [("item", "kind"), *kinds[::-1]])
    task = dataclasses.replace(tiny_tasks["recommend_social"], item_features=features, graph=False)
    hornwork.train(task, tmp_path / "run")
    even, odd, newcomer = hornwork.predict(
        tmp_path / "run", ["u0", "even", "u0", "odd", "new0", "é"]
    )
    assert even["prediction"] < 2.5 < 3.5 < odd["prediction"]
    assert newcomer["unknown"] == ["user"]


def test_items_are_recommended_and_matched_as_the_saved_model_does(runs, tmp_path):
    run, history = runs("recommend_next"), [MARKUP, "unheard of", "é", "0"]
    rows = [("guest", item, f"2024-01-0{day}") for day, item in enumerate(history, 1)]
    events = write_table(tmp_path / "a.csv", [("user", "item", "timestamp"), *rows[::-1]])
    candidates, model = ("<i>0", "<i>6", "unheard of"), served(run)
    guest, known = hornwork.predict(run, [events, "u3"], candidates=candidates)
    names = [x["item"] for x in guest["items"]]
    assert (names[0], len(names), set(names) & set(history)) == ("<i>0", 9, set())
    assert known["items"][0]["item"] == CYCLE[3 + 5]
    for record, answer in [
        (guest, model.serve([[*history, ""]])),
        (known, model.for_users(["u3"])),
    ]:
        chances = [x["probability"] for x in record["items"]]
        assert answer["items"][0, 0] == record["items"][0]["item"]
        np.testing.assert_allclose(answer["probabilities"][0, : len(chances)], chances, atol=1e-5)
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
    training, validation, facts = task.read_training(0)
    assert facts["items"] == ["a", "b", "c", "e"]
    assert [x.tolist() for x in training.histories] == [[3, 2, 1]]
    assert {user: x.tolist() for user, x in validation.items()} == {"u": [3, 2, 1, 0]}

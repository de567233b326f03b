import dataclasses
import json

import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.tasks import RecommendSocial
from tests.app.examples import CYCLE, MARKUP, served, write, write_table


def test_pairs_come_under_the_runs_header_or_none(runs, tmp_path):
    def predict(text):
        found = hornwork.predict(runs("recommend_social"), write(tmp_path / "a.csv", text))
        return [(x["user"], x["item"]) for x in found]

    assert predict("u0,é") == predict("Item;User\né;u0") == [("u0", "é")]
    with pytest.raises(UserError, match="may be a header"):
        predict("film,viewer\né,u0")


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


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("007 a 2.5\r\n\r\nNA  b 3\r\n", {}),
        ("# made by a script\n007;a;2,5\nNA;b;3", {}),
        ("Ratings\nRating,Item,User,note\n2.5,a,007\n3,b,NA,fine", {}),
        ("a\t007\t99\t2.5\nb\tNA\t99\t3", {"user": "2", "item": "1", "rating": "4"}),
    ],
)
def test_ratings_with_a_header_or_none(content, columns, save):
    task = RecommendSocial(**{f"{name}_column": x for name, x in columns.items()})
    table = task.read_file(save("a.txt", content))
    assert task._names(table).tolist() == [["007", "a"], ["NA", "b"]]
    assert task._values(table).tolist() == [2.5, 3]


@pytest.mark.parametrize(
    ("ratings", "trust", "problem"),
    [
        ("a x 1 9\nb x 2 9\nc x 3 9", "a b", "no header with 'user'"),
        ("who,what,stars\na,x,1\nb,x,2", "a b", "line 1: 'stars' .*--user_column"),
        ("a x 1\nb x\nc x 3", "a b", "line 2: 2 cell"),
        ("a x 1\nb x 2\n1.23E+11 x 3", "a b", "line 3: A spreadsheet has rounded"),
        ("a x 1\nb x 2\nc x 3", "A B", "No user of .* has any rating"),
        ("a x 1\nb x 2\nc x 3", "from,to\na,b", "line 1: .*may be a header"),
        ("a x 1\nb x 2\nc x 3", "a b 1\na c -1", "line 2: The weight is negative"),
    ],
)
def test_what_is_ambiguous_in_ratings_or_links_is_refused(ratings, trust, problem, save):
    task = RecommendSocial(data=save("r.txt", ratings), trust=save("t", trust), validation_every=2)
    with pytest.raises(UserError, match=problem):
        task.read_training(0)

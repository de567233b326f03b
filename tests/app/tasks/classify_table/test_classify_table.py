import csv
import dataclasses

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

import hornwork
from hornwork import UserError
from hornwork.models.tabular.trees import BoostedTrees
from hornwork.networks import boosting
from hornwork.tasks import ClassifyTable, Regress
from hornwork.tasks.shared import scores
from tests.app.examples import MARKUP, Page, served, write

NEW = "note;plan;d;c;b;a;prediction\n=cmd();paid;0;0;0;-1;x\n@é;=free;0;0;0;3;-2\n"


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_rows_are_classified_as_the_saved_model_does(runs, tmp_path):
    run = runs("classify_table")
    records = hornwork.predict(run, write(tmp_path / "new.csv", NEW))
    assert [x["classes"][0]["class"] for x in records] == [MARKUP, "=rare"]
    assert sum(x["probability"] for x in records[0]["classes"]) == pytest.approx(1)
    model = served(run)
    top = model.top_classes(np.array([[-1.0, 0, 0, 0]]), [["paid"]])
    expected = [x["probability"] for x in records[0]["classes"]]
    np.testing.assert_allclose(top["scores"][0], expected, atol=1e-5)


def test_predictions_follow_the_inputs_own_columns_and_hold_no_formula(command, runs, tmp_path):
    write(tmp_path / "new.csv", NEW)
    arguments = "predict", f"--run_dir={runs('classify_table')}", "--output=out.CSV", "new.csv"
    assert command(*arguments)[:2] == (0, "")
    header, first, second = rows_of(tmp_path / "out.CSV")
    assert header == ["note", "plan", *"dcba", "input_prediction", "prediction", "probability"]
    assert first[:-1] == ["'=cmd()", "paid", "0", "0", "0", "-1", "x", MARKUP]
    assert second[:-1] == ["'@é", "'=free", "0", "0", "0", "3", "-2", "'=rare"]
    assert 0.5 < float(first[-1]) <= 1
    assert "exists" in command(*arguments)[2]
    assert "is an input" in command(*arguments[:2], "--output=new.csv", "--overwrite", "new.csv")[2]


def test_a_wrong_label_is_listed_first(command, runs, tmp_path):
    rows = ["a,b,c,d,plan,target", *(f"-1,{n},0,0,paid,{MARKUP}" for n in range(3))]
    write(tmp_path / "own.csv", "\n".join([*rows[:2], "-1,0,0,0,paid,stays", *rows[2:]]))
    arguments = "evaluate", f"--run_dir={runs('classify_table')}", "--data=own.csv"
    status, _, error = command(*arguments, "--output=worst.csv")
    header, worst, *others = rows_of(tmp_path / "worst.csv")
    assert (status, len(others)) == (0, 3)
    assert header[:6] == ["input", "line", "label", "prediction", "probability", "loss"]
    assert worst[1:4] == ["3", "stays", MARKUP]
    assert "The model does not clearly beat that." in error
    assert "is an input" in command(*arguments, "--output=own.csv", "--overwrite")[2]
    assert "must end in .csv" in command(*arguments, "--output=worst.json")[2]


def test_a_rare_class_that_training_lacks_is_a_mistake(runs, tmp_path):
    rows = ["a,b,c,d,plan,target", *[f"-1,0,0,0,paid,{MARKUP}"] * 19, "-1,0,0,0,paid,new"]
    found = hornwork.evaluate(runs("classify_table"), write(tmp_path / "a.csv", "\n".join(rows)))
    assert (found["accuracy"], found["balanced_accuracy"], found["loss"] < 1) == (0.95, 0.5, True)
    with pytest.raises(UserError, match="'new' is in validation but not in training"):
        hornwork.evaluate(
            runs("classify_table"), write(tmp_path / "b.csv", "\n".join(rows + rows[-1:]))
        )


def test_the_report_opens_with_the_data_and_ranks_the_columns(runs):
    texts = Page(runs("classify_table") / "report.html").texts
    assert texts.index("Data") < texts.index("Scores") < texts.index("Curves")
    assert "60, held out by Hornwork" in texts
    ranked = [x for x in texts[texts.index("Columns that matter") :] if x in [*"abcd", "plan"]]
    assert set(ranked[:2]) == {"a", "plan"}


def test_balancing_changes_the_ranking_and_not_the_probabilities(runs, tmp_path):
    rows = "".join(f"{a},0,0,0,paid\n" for a in np.linspace(0, 2, 41))
    table = write(tmp_path / "new.csv", "a,b,c,d,plan\n" + rows)
    plain, balanced = (
        hornwork.predict(runs("classify_table"), table, balance_classes=x) for x in (0, 1)
    )
    rare = [sum(x["classes"][0]["class"] == "=rare" for x in found) for found in (plain, balanced)]
    assert rare[0] < rare[1]
    for a, b in zip(plain, balanced, strict=True):
        assert sorted(map(str, a["classes"])) == sorted(map(str, b["classes"]))


def test_a_resumed_run_has_its_trees_again(runs, tiny_tasks, tmp_path):
    task = dataclasses.replace(tiny_tasks["classify_table"], schedule="constant", warmup=0)
    hornwork.train(dataclasses.replace(task, epochs=1), tmp_path / "run")
    hornwork.train(ClassifyTable(data=task.data, epochs=2), tmp_path / "run", resume=True)
    resumed, whole = (
        hornwork.load(x).get_layer("trees").get_weights()[0]
        for x in (tmp_path / "run", runs("classify_table"))
    )
    assert resumed.any()
    np.testing.assert_array_equal(resumed, whole)


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_the_layer_computes_what_scikit_learns_trees_do(outputs):
    x = np.random.default_rng(0).normal(size=(400, 3)).astype("float32")
    y = x[:, 0] * x[:, 1] if outputs == 1 else (np.abs(x[:, 0] + x[:, 1]) * 2).astype(int) % outputs
    layer = BoostedTrees(5, outputs, 3)
    layer.build(x.shape)
    layer.set_weights([boosting.fit_nodes(layer, x[:300], y[:300])])
    cls = GradientBoostingClassifier if outputs > 1 else GradientBoostingRegressor
    options = {"learning_rate": 0.04, "min_samples_leaf": 10, "subsample": 0.7, "init": "zero"}
    peer = cls(n_estimators=5, max_depth=3, random_state=0, **options).fit(x[:300], y[:300])
    found = np.asarray(layer(x[300:]))
    if outputs == 1:
        np.testing.assert_allclose(found[:, 0], peer.predict(x[300:]), atol=1e-6)
    else:
        probabilities = np.exp(found) / np.exp(found).sum(axis=1, keepdims=True)
        np.testing.assert_allclose(probabilities, peer.predict_proba(x[300:]), atol=1e-6)


def test_each_task_points_to_the_other(save):
    data = save(
        "a.csv", "x,name,price\n" + "".join(f"{n},k{n % 2},{n // 2}.5\n" for n in range(400))
    )
    with pytest.raises(UserError, match="--task=classify_table"):
        Regress(data=data, target_column="name").read_training(0)
    for column in ("price", "x"):
        with pytest.raises(UserError, match="--task=regress"):
            ClassifyTable(data=data, target_column=column).read_training(0)


def test_auc_and_calibration_on_paper():
    labels, second = np.array([0, 0, 1, 1]), np.array([0.05, 0.65, 0.35, 0.95])
    probabilities = np.stack([1 - second, second], axis=1)
    assert scores.macro_auc(labels, probabilities) == 3 / 4
    # Two are right at 0.95, and two are wrong at 0.65.
    assert scores.calibration_error(labels, probabilities) == pytest.approx((0.05 + 0.65) / 2)

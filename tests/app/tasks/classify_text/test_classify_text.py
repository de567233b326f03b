import dataclasses
import json
import math

import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.data.text import tokens
from hornwork.tasks.classify_text.distillation import MASK, encode_masked, student_loss, vary
from tests.app.examples import served, write_table
from tests.app.tasks.classify_text.tiny import CUES
from tests.support import assert_close

LETTERS = tokens.Characters("abcdefgh ")  # a is 4.


def test_texts_are_classified_as_the_saved_model_does(runs, tmp_path):
    run, inputs = runs("classify_text"), ["it 冷", "NA QQ the", "7 it"]
    table = write_table(tmp_path / "new.csv", [["id", "Text"], *enumerate(inputs[1:])])
    records, model = hornwork.predict(run, [inputs[0], table]), served(run)
    assert [x["input"] for x in records] == inputs
    assert [x["classes"][0]["class"] for x in records] == list(CUES)
    names = [x.decode() for x in model.class_names().numpy()]
    for record, row in zip(records, model.serve(inputs).numpy(), strict=True):
        found = {x["class"]: x["probability"] for x in record["classes"]}
        assert found == pytest.approx(dict(zip(names, row, strict=True)), abs=1e-5)


@pytest.mark.slow
def test_a_student_with_no_share_for_the_labels_learns_from_its_teacher(runs, tiny_tasks, tmp_path):
    teacher = runs("classify_text")
    options = {"encoder": "transformer", "pinyin": True, "alpha": 0.0, "learning_rate": 0.01}
    student = dataclasses.replace(tiny_tasks["classify_text"], teacher=teacher, **options)
    assert hornwork.train(student, tmp_path / "run", seed=5)["accuracy"] == 1
    records = (json.loads((x / "run.json").read_text()) for x in (teacher, tmp_path / "run"))
    assert next(records)["held_out"] == next(records)["held_out"]
    other = write_table(
        tmp_path / "a.csv", [("text", "label"), *((f"a{n}", n % 2) for n in range(18))]
    )
    with pytest.raises(UserError, match="The teacher's class_names"):
        hornwork.train(dataclasses.replace(student, data=other), tmp_path / "other")


def test_the_students_loss():
    targets, logits = np.float32([[1, 0, 2 * math.log(3), 0]]), np.zeros((1, 2), "float32")
    mse = student_loss(0.25, "mse", 2.0)(targets, logits)
    assert_close(mse, [0.25 * math.log(2) + 0.75 * 2 * math.log(3) ** 2])
    # At a temperature of 2 the teacher says 3/4 and 1/4, and so does this student.
    soft = student_loss(0.0, "soft", 2.0)(targets, targets[:, 2:])
    assert_close(soft, [-4 * (0.75 * math.log(0.75) + 0.25 * math.log(0.25))])


def test_copies_are_masked_or_cut():
    rng, text = np.random.default_rng(0), "a b c d e f g h"
    assert vary("ab 青天", mask_rate=1.0, ngram_rate=0.0, rng=rng) == f"{MASK} {MASK * 2}"
    cuts = {vary(text, mask_rate=0.0, ngram_rate=1.0, rng=rng) for _ in range(99)}
    assert all(x in text for x in cuts)
    assert {len(x.split()) for x in cuts} == {1, 2, 3, 4, 5}
    assert encode_masked(LETTERS, [f"a{MASK}b", "", MASK]).to_list() == [[4, 1, 5], [], [1]]

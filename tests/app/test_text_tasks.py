"""What the tasks on text do, through the shared runner."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf

import hornwork
from hornwork import UserError
from hornwork.flags import files
from hornwork.flags.fields import values_of
from hornwork.tasks.translate import average_lagging
from tests.app import texts
from tests.app.examples import served
from tests.support import python


def test_a_prompt_is_continued_as_the_saved_model_does(runs):
    run, prompts = runs("language_model"), ["Zoë h", texts.VERSE + "Z"]
    records, model = hornwork.predict(run, prompts), served(run)
    assert [x["text"] for x in records] == [(texts.VERSE * 20)[n:][:200] for n in (5, 1)]
    answer = model.signatures["serving_default"](prompts=tf.constant(prompts))
    assert [x.decode() for x in answer["text"].numpy()] == [x["text"] for x in records]
    whole = model.log_probability([x["input"] + x["text"] for x in records])
    for scores in (answer["log_probability"], whole - model.log_probability(prompts)):
        np.testing.assert_allclose(scores, [x["log_probability"] for x in records], atol=1e-3)


def test_stop_token_seed_and_limit(runs):
    run = runs("language_model")
    (record,) = hornwork.predict(run, "Zoë h", stop=r"\n", sampler="beam")
    assert record["text"] == texts.VERSE[5:]
    hot = {"sampler": "top_k", "temperature": 9.0, "max_tokens": 20}
    first, again, other = (hornwork.predict(run, "Z", sample_seed=x, **hot) for x in (1, 1, 2))
    assert first == again != other
    with pytest.raises(UserError, match="must be one token"):
        hornwork.predict(run, "Z", stop="has")
    with pytest.raises(UserError, match="over the limit of 8,192"):
        hornwork.predict(run, "Z" * 8000)


def test_texts_are_classified_as_the_saved_model_does(runs, tmp_path):
    run, inputs = runs("classify_text"), ["it 冷", "NA QQ the", "7 it"]
    table = texts.write_table(tmp_path / "new.csv", [["id", "Text"], *enumerate(inputs[1:])])
    records, model = hornwork.predict(run, [inputs[0], table]), served(run)
    assert [x["input"] for x in records] == inputs
    assert [x["classes"][0]["class"] for x in records] == list(texts.CUES)
    names = [x.decode() for x in model.class_names().numpy()]
    for record, row in zip(records, model.serve(inputs).numpy(), strict=True):
        found = {x["class"]: x["probability"] for x in record["classes"]}
        assert found == pytest.approx(dict(zip(names, row, strict=True)), abs=1e-5)


def test_a_student_with_no_share_for_the_labels_learns_from_its_teacher(runs, tiny_tasks, tmp_path):
    teacher = runs("classify_text")
    options = {"encoder": "transformer", "pinyin": True, "alpha": 0.0, "learning_rate": 0.01}
    student = dataclasses.replace(tiny_tasks["classify_text"], teacher=teacher, **options)
    assert hornwork.train(student, tmp_path / "run", seed=5)["accuracy"] == 1
    records = (json.loads((x / "run.json").read_text()) for x in (teacher, tmp_path / "run"))
    assert next(records)["held_out"] == next(records)["held_out"]
    other = texts.write_table(tmp_path / "a.csv", [("text", "label"), *[("a", 0), ("b", 1)] * 9])
    with pytest.raises(UserError, match="The teacher's class_names"):
        hornwork.train(dataclasses.replace(student, data=other), tmp_path / "other")


def test_spans_have_offsets_in_characters_past_the_first_window(runs):
    run, text = runs("tag"), "a  青 is " * 9 + "Zoë Quu is"
    (record,), model = hornwork.predict(run, text), served(run)
    hues = [("青", "<i>hue", 8 * n + 3, 8 * n + 4) for n in range(9)]
    assert [tuple(x.values())[:4] for x in record["spans"]] == [*hues, ("Zoë Quu", "who", 72, 79)]
    answer = {name: x.numpy() for name, x in model.serve(["a", text]).items()}
    assert answer["start"][0, :2].tolist() == [0, -1]
    assert answer["end"][1, -3:].tolist() == [75, 79, 82]
    chances = answer["probabilities"][1]
    assert [model.class_names()[n].numpy().decode() for n in chances.argmax(1)] == record["tags"]
    assert record["spans"][0]["probability"] == pytest.approx(chances[1].max(), abs=1e-5)


def test_a_new_schema_is_linked_as_the_saved_model_does(runs, tmp_path):
    run, question = runs("link"), f"{texts.MARKUP} ages?"
    schemas = json.dumps([texts.schema("zoo", "pet", ["id", "age", "kind"])])
    schemas = texts.write(tmp_path / "zoo.json", schemas)
    (record,) = hornwork.predict(run, question, schemas=schemas, database="zoo")
    assert set(record["needed"]) == {"pet", "pet.age"}
    names = ["pet", "other"], ["*", "id", "age", "kind", "ref"]
    model = served(run)
    (row,) = model.serve([question], *names, [-1, 0, 0, 0, 1], [1], [[4, 1]]).numpy()
    assert row[2] == 0
    np.testing.assert_allclose(np.delete(row, 2), list(record["probabilities"].values()), atol=1e-5)
    with pytest.raises(UserError, match="Did you mean zoo"):
        hornwork.predict(run, question, schemas=schemas, database="zooo")


def test_validation_databases_are_unseen(tiny_tasks):
    training, validation, _ = tiny_tasks["link"].read_parts(seed=0)
    seen, unseen = ({x.schema.database for x in part} for part in (training, validation))
    assert (len(seen), len(unseen), seen & unseen) == (9, 3, set())


def test_sentences_are_translated_as_the_saved_model_does(runs):
    run, sources = runs("translate"), ["fünf ist es", "bold ist es"]
    records, model = hornwork.predict(run, sources), served(run)
    wanted = ["so it is five", f"so it is {texts.MARKUP}"]
    assert [x["text"] for x in records] == wanted
    assert [x.decode() for x in model.serve(sources)["text"].numpy()] == wanted
    scores = [x["log_probability"] for x in records]
    np.testing.assert_allclose(model.log_probability(sources, wanted), scores, atol=1e-4)
    with pytest.raises(UserError, match="over --max_length=256"):
        hornwork.predict(run, "eins " * 300)


@pytest.mark.parametrize(
    ("lengths", "wait_k", "lag"),
    [((10, 10), 3, 3), ((10, 7), 0, 10), ((4, 8), 2, (2 + 2.5 + 3) / 3), ((2, 5), 3, 2)],
)
def test_average_lagging(lengths, wait_k, lag):
    assert average_lagging(*lengths, wait_k) == pytest.approx(lag)


STOP_AFTER_STEP_7 = """
import os, signal, hornwork.cli
from hornwork.training.supervisor import Supervisor
end = Supervisor.on_train_batch_end
def end_and_stop(self, batch, logs):
    if batch == 6:
        os.kill(os.getpid(), signal.SIGTERM)
    end(self, batch, logs)
Supervisor.on_train_batch_end = end_and_stop
hornwork.cli.main()
"""


@pytest.mark.slow
def test_memory_is_carried_over_devices_and_across_a_resume(runs, tiny_tasks, tmp_path):
    def checkpoint(run):
        return np.load(max((run / "checkpoints").iterdir()))

    values = {"task": "language_model", **values_of(tiny_tasks["language_model"])}
    arguments = [*files.render(values).splitlines(), "--devices=2", f"--run_dir={tmp_path}"]
    stopped = python("-c", STOP_AFTER_STEP_7, "train", *arguments, check=False)
    assert "saved after step 7." in stopped.stderr
    hornwork.train(tiny_tasks["language_model"], tmp_path, resume=True)
    resumed, whole = checkpoint(tmp_path), checkpoint(runs("language_model"))
    for name in (x for x in whole if x.startswith("model")):
        np.testing.assert_allclose(resumed[name], whole[name], atol=2e-3)

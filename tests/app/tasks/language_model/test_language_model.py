import numpy as np
import pytest
import tensorflow as tf

import hornwork
from hornwork import UserError
from hornwork.flags import files
from hornwork.flags.fields import values_of
from tests.app.examples import served
from tests.app.tasks.language_model.tiny import VERSE
from tests.support import python


def test_a_prompt_is_continued_as_the_saved_model_does(runs):
    run, prompts = runs("language_model"), ["Zoë h", VERSE + "Z"]
    records, model = hornwork.predict(run, prompts), served(run)
    assert [x["text"] for x in records] == [(VERSE * 20)[n:][:200] for n in (5, 1)]
    answer = model.signatures["serving_default"](prompts=tf.constant(prompts))
    assert [x.decode() for x in answer["text"].numpy()] == [x["text"] for x in records]
    whole = model.log_probability([x["input"] + x["text"] for x in records])
    for scores in (answer["log_probability"], whole - model.log_probability(prompts)):
        np.testing.assert_allclose(scores, [x["log_probability"] for x in records], atol=1e-3)


def test_stop_token_seed_and_limit(runs):
    run = runs("language_model")
    (record,) = hornwork.predict(run, "Zoë h", stop=r"\n", sampler="beam")
    assert record["text"] == VERSE[5:]
    hot = {"sampler": "top_k", "temperature": 9.0, "max_tokens": 20}
    first, again, other = (hornwork.predict(run, "Z", sample_seed=x, **hot) for x in (1, 1, 2))
    assert first == again != other
    with pytest.raises(UserError, match="must be one token"):
        hornwork.predict(run, "Z", stop="has")
    with pytest.raises(UserError, match="over the limit of 8,192"):
        hornwork.predict(run, "Z" * 8000)


STOP_AFTER_STEP_7 = """
import os, signal, hornwork.cli
from hornwork.training.callback import TrainingCallback
end = TrainingCallback.on_train_batch_end
def end_and_stop(self, batch, logs):
    if batch == 6:
        os.kill(os.getpid(), signal.SIGTERM)
    end(self, batch, logs)
TrainingCallback.on_train_batch_end = end_and_stop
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

import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.tasks.translate import aligned
from hornwork.tasks.translate.task import average_lagging
from tests.app.examples import MARKUP, served


def test_sentences_are_translated_as_the_saved_model_does(runs):
    run, sources = runs("translate"), ["fünf ist es", "bold ist es"]
    records, model = hornwork.predict(run, sources), served(run)
    wanted = ["so it is five", f"so it is {MARKUP}"]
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


def test_aligned_files(save):
    source = save("a.de", "\ufeffeins\u2028zwei\r\n\r\ndrei\r\n\r\n")
    pairs = aligned.read_pairs(source, save("a.en", "one two\n\nthree"), "utf-8")
    assert pairs == [["eins\u2028zwei", "one two"], ["drei", "three"]]
    with pytest.raises(UserError, match=r"a\.de has 3 lines, but .*a\.en has 2"):
        aligned.read_pairs(source, save("a.en", "one two\nthree"), "utf-8")
    with pytest.raises(UserError, match=r"a\.de, line 2: it is blank"):
        aligned.read_pairs(source, save("a.en", "one\ntwo\nthree"), "utf-8")

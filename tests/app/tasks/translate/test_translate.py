import gzip

import numpy as np
import pytest

import hornwork
from hornwork import UserError
from hornwork.data.text import aligned
from hornwork.tasks import Translate
from hornwork.tasks.translate import bleu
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
    pairs = aligned.read_pairs(source, save("a.en", "one two\n\nthree"), "utf-8", False)
    assert pairs == [["eins\u2028zwei", "one two"], ["drei", "three"]]
    assert aligned.read_pairs(source, save("a.en", "one two\nthree"), "utf-8", False) == pairs
    with pytest.raises(UserError, match=r"a\.de has 3 lines, but .*a\.en has 1"):
        aligned.read_pairs(source, save("a.en", "one two"), "utf-8", False)
    with pytest.raises(UserError, match=r"a\.de, line 2: it is blank"):
        aligned.read_pairs(source, save("a.en", "one\ntwo\nthree"), "utf-8", False)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
def test_a_carriage_return_inside_a_line_is_a_space(end, save):
    source = save("a.de", f"ein\rHund{end}zwei{end}")
    save("a.en", "a dog\rtwo\r")  # As old Macs ended lines.
    pairs = Translate(source="de", target="en").read_file(source)
    assert pairs == [["ein Hund", "a dog"], ["zwei", "two"]]


def test_pairs_with_one_side_empty_are_skipped_on_request(save, capsys):
    source = save("a.de.gz", gzip.compress(b"eins\n\ndrei\nvier\n"))
    save("a.en.gz", gzip.compress(b"one\ntwo\nthree\n\n"))
    with pytest.raises(UserError, match=r"line 2: it is blank.*--skip_bad_rows"):
        Translate(source="de", target="en").read_file(source)
    pairs = Translate(source="de", target="en", skip_bad_rows=True).read_file(source)
    assert pairs == [["eins", "one"], ["drei", "three"]]
    assert "Skipped 2 bad row(s)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("language", "text", "tokenizer"),
    [
        ("zh_CN", "我们今天去北京", "zh"),
        ("tgt", "我们今天去北京", "zh"),
        ("ja", "今日は東京へ行きます", "char"),
        ("tgt", "วันนี้เราไปกรุงเทพ", "char"),
        ("en", "We go to 北京 today.", "13a"),
    ],
)
def test_a_sentence_against_itself_has_a_bleu_of_100(language, text, tokenizer):
    assert bleu.score([text], [text], language, "auto") == pytest.approx(100)
    assert f"|tok:{tokenizer}|" in bleu.signature([text], language, "auto")
    assert "|tok:intl|" in bleu.signature([text], language, "intl")

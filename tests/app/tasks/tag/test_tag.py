import pytest
import tensorflow as tf

import hornwork
from hornwork import UserError
from hornwork.data.text import tags as tagging
from hornwork.data.text import tokens
from hornwork.tasks import Tag
from hornwork.tasks.tag import windows
from tests.app.examples import served

LETTERS = tokens.Characters("abcdefgh ")  # a is 4.


def test_spans_have_offsets_in_characters_past_the_first_window(runs):
    run, text = runs("tag"), "a  青 is " * 9 + "Zoë Quu is"
    (record,), model = hornwork.predict(run, text), served(run)
    hues = [("青", "<i>hue", 8 * n + 3, 8 * n + 4) for n in range(9)]
    assert [tuple(x.values())[:4] for x in record["spans"]] == [*hues, ("Zoë Quu", "who", 72, 79)]
    answer = {name: x.numpy() for name, x in model.serve(["a", text]).items()}
    assert answer["start"][0, :2].tolist() == [0, -1]
    assert answer["end"][1, -3:].tolist() == [75, 79, 82]
    probabilities = answer["probabilities"][1]
    assert [model.class_names()[n].numpy().decode() for n in probabilities.argmax(1)] == record[
        "tags"
    ]
    assert record["spans"][0]["probability"] == pytest.approx(probabilities[1].max(), abs=1e-5)


def test_conll_sentences_end_at_lines_of_white_space(save):
    content = '\ufeff-DOCSTART- O\r\n\r\n#\tO\r\n"\tB-x\r\n\t\r\nNA O\r\n \r\n\r\nb\tI-x'
    sentences = [x[:2] for x in Tag().read_file(save("a.conll", content))]
    assert sentences == [(["#", '"'], ["O", "B-x"]), (["NA"], ["O"]), (["b"], ["I-x"])]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("1\t#we\tO\n2\t7\tB-x\n\n1\t#\tO", {}),
        ("# sent_id = 1\n# a\n#we O\n7 B-x\n\n# newdoc\n\n# O", {}),
        ("# text\n0 #we NN O\n1 7 CD B-x\n\n0 # # O", {}),
        ("1 #we O -\n2 7 B-x -\n\n1 # O -", {"label_column": "3"}),
        ("#we O\n7 B-x\n\nno O\ntag\n\n# O", {"skip_bad_rows": True}),
    ],
)
def test_numbers_and_comments_are_no_words(content, flags, save):
    sentences = [x[:2] for x in Tag(**flags).read_file(save("a.txt", content))]
    assert sentences == [(["#we", "7"], ["O", "B-x"]), (["#"], ["O"])]


def test_conllu_gives_the_universal_tags_of_its_words(save):
    rows = ["1-2 del _ _", "1 de de ADP", "2 el el DET", "2.1 va ir VERB", "3 mar mar NOUN"]
    lines = ["\t".join([*x.split(), *"__0___"]) for x in rows]
    (sentence,) = Tag().read_file(save("a.conllu", "\n".join(["# text = del mar", *lines])))
    assert sentence[:2] == (["de", "el", "mar"], ["ADP", "DET", "NOUN"])


def test_a_table_has_a_tag_for_each_character_or_word(save):
    assert Tag().read_file(save("a.csv", "text,label\nNA,CH\n")) == [(["N", "A"], ["C", "H"], True)]
    (sentence,) = Tag().read_file(save("a.csv", "text,label\nto Rome,O B-x\n"))
    assert sentence == (["to", "Rome"], ["O", "B-x"], False)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "a O\nb\n", "line 2: expected 2 columns"),
        ("a.conll", "b Bx\na B-x\n", "must be O, not 'Bx'"),
        ("a.conll", "a B-x\nb B-X\n", "Spell it one way"),
        ("a.csv", "text,label\nabc,CH\n", "line 2: 3 characters, but 2 tags"),
    ],
)
def test_ambiguous_tags_are_refused(name, content, message, save):
    with pytest.raises(UserError, match=message):
        Tag().read_file(save(name, content))


@pytest.mark.parametrize(
    ("tags", "spans"),
    [
        ("B-a I-a B-a O I-a I-b", [(0, 2, "a"), (2, 3, "a"), (4, 5, "a"), (5, 6, "b")]),
        ("S-a B-a E-a I-a", [(0, 1, "a"), (1, 3, "a"), (3, 4, "a")]),
        ("B-a M-a E-a S-a", [(0, 3, "a"), (3, 4, "a")]),
        ("B_a I_a B_a", [(0, 2, "a"), (2, 3, "a")]),
        ("B I I O B B", [(0, 3, "entity"), (4, 5, "entity"), (5, 6, "entity")]),
        ("B M E S", [(0, 3, "entity"), (3, 4, "entity")]),
        ("B B E H", [(0, 2, "B"), (2, 3, "E"), (3, 4, "H")]),
        ("H H E O", [(0, 2, "H"), (2, 3, "E")]),
    ],
)
def test_entities(tags, spans):
    assert list(tagging.entities(tags.split(), tags.split())) == spans


@pytest.mark.parametrize("room", [6, 7, 30])
def test_every_word_has_a_window_that_holds_its_first_token(room):
    sentences = [["abc", "", "d", "efghefghefgh", "h", "ba"], [], ["c"]]
    cut = windows.cut(tf.ragged.constant(sentences), LETTERS, room, spaced=False)
    rows = cut.tokens.to_list()
    assert [rows[n][index] for n, index in cut.firsts.numpy()] == [4, 1, 7, 8, 11, 5, 6]
    assert max(map(len, rows)) <= room


def test_words_and_their_offsets():
    words, starts = windows.split_words(tf.constant(["Zoë's  @a_b, 青天 http://x.y/z"]), False)
    assert [x.decode() for x in words[0].numpy()] == [
        *("Zoë", "'s", "@a_b", ",", "青", "天", "http://x.y/z")
    ]
    assert starts.to_list() == [[0, 3, 7, 11, 13, 14, 16]]

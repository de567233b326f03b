"""Files as people save them give the clean result, or a message that names the cause."""

import json

import pytest

from hornwork import UserError
from hornwork.data import aligned, tagged
from hornwork.tasks import ClassifyText, Tag

ROWS = [["a, b", "x"], ["NA", "y"]]


def test_a_csv_from_windows_keeps_every_row_whole(save):
    content = '\ufefftext,label\r\n"a, b",x\r\n"two\r\nlines ""q""",y\r\nNA,NA\r\nnull,007\r\n'
    rows = [["a, b", "x"], ['two\nlines "q"', "y"], ["NA", "NA"], ["null", "007"]]
    assert ClassifyText().read_file(save("a.csv", content)) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text;label\na, b;x\nNA;y"),
        ("a.csv", 'sep=,\nMy text, label list\n\n Label , TEXT ,\nx,"a, b",\n,,\n\ny,NA\n'),
        ("a.csv", 'text,label\n"a, b",x\ntext,label\nNA,y\n'),
        ("a.TSV", 'id\ttext\tlabel\n1\t"a, b"\tx\n2\tNA\ty\n'),
        ("a.jsonl", '\ufeff{"Text": "a, b", "label": "x"}\r\n\r\n{"label": "y", "text": "NA"}'),
    ],
)
def test_habits_give_the_clean_result(name, content, save):
    assert ClassifyText().read_file(save(name, content)) == ROWS


@pytest.mark.parametrize(
    "cells", [['"Go," he said', 'a 5" nail'], ['"It never ends', 'or so."'], ['a "b"', '"c']]
)
def test_bare_quote_marks_in_a_tsv_merge_no_rows(cells, save):
    path = save("a.tsv", "label\ttext\n" + "".join(f"x\t{x}\n" for x in cells))
    assert ClassifyText().read_file(path) == [[x, "x"] for x in cells]


def test_under_a_quoted_header_no_quote_mark_is_bare(save):
    path = save("a.tsv", '"text"\t"label"\n"a\tb\nc"\t"x"\n')
    assert ClassifyText().read_file(path) == [["a\tb\nc", "x"]]


def test_a_labels_accents_may_be_composed_or_not(save):
    path = save("a.csv", "text,label\na,e\u0301\nb,\xe9\n")
    assert ClassifyText().read_file(path) == [["a", "é"], ["b", "é"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nok,x\na, b,x\n", r"a\.csv, line 3: more cells"),
        ("a.csv", 'text,label\n"open,x\nb,y\n', "line 2: a quoted cell is not closed"),
        ("a.csv", "text,label\nok,x\nb,\n", "line 3: 'label' is empty"),
        ("a.csv", "review,label\nok,x\n", "--text_column"),
        ("a.csv", "text,label,Text\na,x,b\n", "two columns are named 'text'"),
        ("a.csv", "text,label\na,Good\nb,good\n", "both 'Good' and 'good'"),
        ("a.csv", "text,label\na,1\nb,1.0\n", "both '1' and '1.0'"),
        ("a.csv", "text,label\nblé,x\n".encode("cp1252"), "at line 2.*--encoding"),
        ("a.csv", "text,label\na,x\n".encode("utf-16"), "--encoding"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', "line 2: no 'label'"),
        ("a.json", '[{"text": "a", "label": 1}]', "line 1: not a JSON object"),
    ],
)
def test_an_ambiguous_table_is_refused(name, content, message, save):
    with pytest.raises(UserError, match=message):
        ClassifyText().read_file(save(name, content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_flag(encoding, save):
    path = save("a.csv", "text,label\nblé,x\n".encode(encoding))
    assert ClassifyText(encoding=encoding).read_file(path) == [["blé", "x"]]


def test_conll_sentences_end_at_lines_of_white_space(save):
    content = '\ufeff-DOCSTART- O\r\n\r\n#\tO\r\n"\tB-x\r\n\t\r\nNA O\r\n \r\n\r\nb\tI-x'
    sentences = [x[:2] for x in Tag().read_file(save("a.conll", content))]
    assert sentences == [(["#", '"'], ["O", "B-x"]), (["NA"], ["O"]), (["b"], ["I-x"])]


def test_a_table_has_a_tag_for_each_character_or_word(save):
    assert Tag().read_file(save("a.csv", "text,label\nNA,CH\n")) == [(["N", "A"], ["C", "H"], True)]
    (sentence,) = Tag().read_file(save("a.csv", "text,label\nto Rome,O B-x\n"))
    assert sentence == (["to", "Rome"], ["O", "B-x"], False)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "a O\nb\n", "line 2: expected 2 columns"),
        ("a.conll", "word tag\na B-x\n", "must be O, not 'tag'"),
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
        ("H H E O", [(0, 2, "H"), (2, 3, "E")]),
    ],
)
def test_entities(tags, spans):
    assert list(tagged.entities(tags.split())) == spans


def test_aligned_files(save):
    source = save("a.de", "\ufeffeins\u2028zwei\r\n\r\ndrei\r\n\r\n")
    pairs = aligned.read_pairs(source, save("a.en", "one two\n\nthree"), "utf-8")
    assert pairs == [["eins\u2028zwei", "one two"], ["drei", "three"]]
    with pytest.raises(UserError, match=r"a\.de has 3 lines, but .*a\.en has 2"):
        aligned.read_pairs(source, save("a.en", "one two\nthree"), "utf-8")
    with pytest.raises(UserError, match=r"a\.de, line 2: it is blank"):
        aligned.read_pairs(source, save("a.en", "one\ntwo\nthree"), "utf-8")


def test_a_folders_parts_are_found_by_name(save, tmp_path):
    for name, label in [("My_Train.jsonl", "y"), ("dev.jsonl", "x"), ("test.jsonl", "z")]:
        save(name, json.dumps({"text": "a", "label": label}))
    assert ClassifyText(data=tmp_path).read_parts(0)[:2] == ([["a", "y"]], [["a", "x"]])

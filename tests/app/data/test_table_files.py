"""Tables as people save them give the clean result, or a message that names the cause."""

import csv

import pytest

from hornwork import UserError
from hornwork.tasks import ClassifyText

ROWS = [["a, b", "x"], ["NA", "y"]]


def examples(path, **flags):
    task = ClassifyText(**flags)
    return task.examples_in(task.read_file(path))


def test_a_csv_from_windows_keeps_every_row_whole(save):
    content = '\ufefftext,label\r\n"a, b",x\r\n"two\r\nlines ""q""",y\r\nNA,NA\r\nnull,007\r\n'
    rows = [["a, b", "x"], ['two\nlines "q"', "y"], ["NA", "NA"], ["null", "007"]]
    assert examples(save("a.csv", content)) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text;label\na, b;x\nNA;y"),
        ("a.csv", 'sep=,\nMy text, label list\n\n Label , TEXT ,\nx,"a, b",\n,,\n\ny,NA\n'),
        ("a.csv", 'text,label\n"a, b",x\ntext,label\nNA,y\n'),
        ("a.dat", "text::label\na, b::x\nNA::y"),
        (
            "a.json",
            '[\n {"text": "a, b", "label": "x", "more": []},\n {"text": "NA", "label": "y"}]',
        ),
        ("a.TSV", 'id\ttext\tlabel\n1\t"a, b"\tx\n2\tNA\ty\n'),
        ("a.jsonl", '\ufeff{"Text": "a, b", "label": "x"}\r\n\r\n{"label": "y", "text": "NA"}'),
    ],
)
def test_common_file_variants_give_the_same_rows(name, content, save):
    assert examples(save(name, content)) == ROWS


@pytest.mark.parametrize(
    "cells", [['"Go," he said', 'a 5" nail'], ['"It never ends', 'or so."'], ['a "b"', '"c']]
)
def test_bare_quote_marks_in_a_tsv_merge_no_rows(cells, save):
    path = save("a.tsv", "label\ttext\n" + "".join(f"x\t{x}\n" for x in cells))
    assert examples(path) == [[x, "x"] for x in cells]


def test_under_a_quoted_header_no_quote_mark_is_bare(save):
    path = save("a.tsv", '"text"\t"label"\n"a\tb\nc"\t"x"\n')
    assert examples(path) == [["a\tb\nc", "x"]]


def test_a_labels_accents_may_be_composed_or_not(save):
    path = save("a.csv", "text,label\na,e\u0301\nb,\xe9\n")
    assert examples(path) == [["a", "é"], ["b", "é"]]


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
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', "line 2: 'label' is empty"),
        ("a.json", '{\n"text": "a",\n"label"', "line 1: not a JSON object"),
        ("a.json", '[{"text": ["a"], "label": 1}]', "'text' must be a text or a number"),
        ("a.csv.gz", "text,label\nok,x\n", "not a valid gzip file"),
        ("a.xlsx", "text,label\nok,x\n", r"Cannot read .* as a \.xlsx file"),
        ("a.xls", "", r"Save it as \.xlsx"),
    ],
)
def test_an_ambiguous_table_is_refused(name, content, message, save):
    with pytest.raises(UserError, match=message):
        examples(save(name, content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_flag(encoding, save):
    path = save("a.csv", "text,label\nblé,x\n".encode(encoding))
    assert examples(path, encoding=encoding) == [["blé", "x"]]


def test_a_cell_may_be_a_document_and_the_global_csv_limit_is_restored(save):
    limit = csv.field_size_limit()
    path = save("a.csv", f"text,label\n{'a' * (limit + 1)},x\n")
    assert examples(path) == [["a" * (limit + 1), "x"]]
    assert csv.field_size_limit() == limit < 10**6

"""Every format of tagged words gives the same sentences."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from hornwork import UserError
from hornwork.data.text.tagged_files import TaggedReader, find_splits

WORDS = ["We", "don't", "see", "New", "York", ",", '"', "7"]
TAGS = ["O", "O", "O", "B-LOC", "I-LOC", "O", "O", "O"]
NAMES, IDS = ["O", "B-LOC", "I-LOC"], [0, 0, 0, 1, 2, 0, 0, 0]
COLUMNS = {
    "n": range(1, 9),
    "word": WORDS,
    "lemma": [x.lower() for x in WORDS],
    "tag": TAGS,
    "id": IDS,
    "suffix": ["O", "O", "O", "LOC-B", "LOC-I", "O", "O", "O"],
    "pos": ["PRP", "VB", "VB", "NNP", "NNP", ",", "Q", "CD"],
    "upos": ["PRON", "AUX", "VERB", "PROPN", "PROPN", "PUNCT", "PUNCT", "NUM"],
    "chunk": ["B-NP", "B-VP", "I-VP", "B-NP", "I-NP", "O", "O", "B-NP"],
    "nested": ["O", "O", "O", "O", "B-PER", "O", "O", "O"],
    "fine": ["O", "O", "O", "B-city", "I-city", "O", "O", "O"],
    "who": ["-", "-", "-", "kim", "kim", "-", "-", "-"],
    "space": ["_"] * 4 + ["SpaceAfter=No"] + ["_"] * 3,
}
ROWS = [dict(zip(COLUMNS, x, strict=True)) for x in zip(*COLUMNS.values(), strict=True)]


def reader(word="", tag="", known=()):
    return TaggedReader(word, tag, "utf-8", False, known)


def conll(line):
    return ("".join(line.format(**x) + "\n" for x in ROWS) + "\n") * 2


def table(*rows):
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows(rows)
    return file.getvalue()


def by_word(header, cells, end=()):
    return table(header, *(x for n in (1, 2) for x in [*(cells(n, y) for y in ROWS), *end]))


def lists(write):
    return table(["id", "tokens", "ner_tags"], *[[n, write(WORDS), write(TAGS)] for n in (1, 2)])


def records(**record):
    return (json.dumps(record) + "\n") * 2


FILES = [
    ("a.txt", conll("{word} {pos} {chunk} {tag}")),
    ("a.txt", conll("{word} -X- _ {tag}")),
    ("a.txt", conll("{word} {suffix}")),
    ("a.txt", conll("{tag}\t{word}")),
    ("a.txt", "word tag\n" + conll("{word} {tag}")),
    ("a.conll", conll("doc {n} {word} {tag} {space}")),
    ("a.conll", conll("{word} {tag}").replace("I-LOC", "I-LOC SpaceAfter=No")),
    ("a.iob2", "# sent_id = 1\n" + conll("{n}\t{word}\t{tag}\t-\t{who}")),
    ("a.tsv", conll("{word}\t{tag}")),
    ("a.tsv", conll('"{word}"\t"{tag}"')),
    ("a.tsv", "#\thttp://a.b\t[2009]\n" + conll("{n}\t{word}\t{tag}\t{nested}")),
    ("a.tsv", "token\tpos\ttag\n" + conll("{word}\t{pos}\t{tag}")),
    ("a.csv", by_word(["sentence", "text", "label"], lambda n, x: [n, x["word"], x["tag"]])),
    ("a.csv", by_word(["tweet", "words", "labels"], lambda n, x: [n, x["word"], x["tag"]])),
    ("a.csv", by_word(["word", "tag"], lambda n, x: [x["word"], x["tag"]], [["", ""]])),
    (
        "a.csv",
        by_word(
            ["Sentence #", "Word", "POS", "Tag"],
            lambda n, x: [f"Sentence: {n}" * (x["n"] == 1), x["word"], x["pos"], x["tag"]],
        ),
    ),
    *[("a.csv", lists(x)) for x in (json.dumps, str, np.array, " ".join)],
    ("a.csv", lists(lambda x: list(np.array(x)))),
    ("a.jsonl", records(id=1, words=WORDS, pos=COLUMNS["pos"], chunks=COLUMNS["chunk"], y=TAGS)),
    ("a.jsonl", records(text=" ".join(WORDS), tokens=WORDS, label=TAGS)),
]


@pytest.mark.parametrize(("name", "content"), FILES, ids=range(len(FILES)))
def test_formats_agree_in_training_and_prediction(name, content, save):
    assert reader().sentences(path := save(name, content)) == [(WORDS, TAGS, False)] * 2
    assert reader(known=NAMES).texts(path) == [" ".join(WORDS)] * 2


def test_numbers_take_the_names_that_hugging_face_declares(save, tmp_path):
    features = {"ner_tags": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "List"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"tokens": [WORDS], "pos_tags": [list(range(8))], "ner_tags": [IDS]}
    parquet.write_table(pa.table(columns, metadata=metadata), tmp_path / "a.parquet")
    assert reader().sentences(tmp_path / "a.parquet") == [(WORDS, TAGS, False)]
    save("dataset_info.json", json.dumps({"features": features}))
    assert reader().sentences(save("a.jsonl", records(tokens=WORDS, ner_tags=IDS)))[0].tags == TAGS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", conll("{word} {tag} {fine}"), r"2 \(O, B-LOC, I-LOC\) and 3 .*--label_column"),
        ("a.txt", conll("{word} {upos} {pos}"), "--label_column"),
        ("a.txt", conll("{word} {id}"), "are numbers"),
        ("a.jsonl", records(tokens=WORDS, ner_tags=IDS), "are numbers.*dataset_info.json"),
        ("a.jsonl", records(tokens=WORDS, ner_tags=TAGS[1:]), "line 1: 8 words, but 7 tags"),
        ("a.jsonl", records(text="to Rome", spans=[{"start": 3}]), "spans of characters"),
        ("a.csv", by_word(["word", "tag"], lambda n, x: [x["word"], x["tag"]]), "sentences end"),
        ("a.csv", lists(lambda x: np.array(x * 200)), "NumPy cut"),
    ],
    ids=range(8),
)
def test_refusals_name_the_cause(name, content, message, save):
    with pytest.raises(UserError, match=message):
        reader().sentences(save(name, content))


def test_a_flag_or_the_runs_tags_settle_two_readings(save):
    path = save("a.txt", conll("{word} {upos} {pos}"))
    assert reader(tag="2").sentences(path)[0].tags == COLUMNS["upos"]
    named = save("b.txt", "word upos pos\n" + conll("{word} {upos} {pos}"))
    assert reader(tag="upos").sentences(named)[0].tags == COLUMNS["upos"]
    assert reader(known=COLUMNS["pos"]).sentences(path)[0].tags == COLUMNS["pos"]


@pytest.mark.parametrize(("name", "line"), [("pos", "{lemma} {pos}"), ("chunk", "{pos} {chunk}")])
def test_a_file_without_entities_gives_its_other_tags(name, line, save):
    path = save("a.txt", conll("{word} " + line + " kim {space}"))
    assert reader().sentences(path)[0].tags == COLUMNS[name]


def test_prediction_needs_no_tags(save):
    for name, content in [
        ("a.txt", "to Rome\nO me\n"),
        ("a.conll", "to\nRome\n\nO\nme\n"),
        ("a.tsv", "text\nto Rome\nO me\n"),
        ("a.csv", "sentence_id,word\n1,to\n1,Rome\n2,O\n2,me\n"),
        ("a.jsonl", '{"tokens": ["to", "Rome"]}\n{"tokens": ["O", "me"]}'),
    ]:
        assert reader(known=NAMES).texts(save(name, content)) == ["to Rome", "O me"]


def test_biobert_validates_on_devel(save, tmp_path):
    paths = [save(f"{x}.tsv", "") for x in ("train", "devel", "test", "train_dev")]
    assert list(find_splits(tmp_path)) == paths[:2]

"""Made-up texts, which a tiny network can learn."""

import csv
import json

import numpy as np

from hornwork.tasks import ClassifyText, LanguageModel, Link, Tag, Translate

MARKUP = "<b>x</b>"
VERSE = f"Zoë has {MARKUP} 青\n"
FILLERS = ["the", "NA", 'so, "so"', MARKUP, "it"]
CUES = {"<i>cold": "冷", "warm": "QQ", "é": "7"}
NUMBERS = {"eins": "one", "zwei": "two", "drei": "three", "fünf": "five", "bold": MARKUP}
TINY = {"width": 16, "heads": 2, "depth": 1, "dropout": 0.0, "batch_size": 8, "epochs": 2}
TINY |= {"learning_rate": 0.02, "weight_decay": 0.0}


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def reviews(count):
    rng = np.random.default_rng(count)
    for n in range(count):
        label, cue = list(CUES.items())[n % 3]
        yield " ".join(rng.permutation([cue, *rng.choice(FILLERS, rng.integers(1, 3))])), label


def language_model(root):
    data = write(root / "verse.txt", VERSE * 200)
    return LanguageModel(data=data, segment_length=8, memory=8, eval_memory=16, repeats=2, **TINY)


def classify_text(root):
    data = write_table(root / "reviews.csv", [("text", "label"), *reviews(120)])
    return ClassifyText(data=data, repeats=2, **TINY)


def tag(root):
    rng, parts = np.random.default_rng(0), ["Zoë B-who\nQuu I-who", "青 B-<i>hue", "a O", "is O"]
    sentences = ["\n".join(rng.choice(parts, rng.integers(1, 9))) for _ in range(100)]
    data = write(
        root / "names.conll", "\n\n".join([*sentences, *[f"{MARKUP} O\n青 B-<i>hue"] * 30])
    )
    return Tag(data=data, encoder="transformer", max_length=16, repeats=2, **TINY)


def schema(database, table, columns):
    return {
        "db_id": database,
        "table_names_original": [table, "other"],
        "column_names_original": [[-1, "*"], *([0, x] for x in columns), [1, "ref"]],
        "primary_keys": [1],
        "foreign_keys": [[len(columns) + 1, 1]],
    }


def link(root):
    schemas, questions = [], []
    for n in range(12):
        table, columns = f"t{n}", [f"c{n}{x}" for x in "abc"]
        schemas.append(schema(f"db{n}", table, columns))
        questions += [
            {"db_id": f"db{n}", "question": f"{MARKUP} {x}?", "query": f"SELECT {x} FROM {table}"}
            for x in columns
        ]
    write(root / "tables.json", json.dumps(schemas))
    write(root / "questions.json", json.dumps(questions))
    return Link(
        data=root, repeats=16, word_swap=1.0, **{**TINY, "learning_rate": 0.01, "width": 32}
    )


def translate(root):
    words = list(NUMBERS) * 60
    write(root / "train.de", "\n".join(f"{x} ist es" for x in words))
    write(root / "train.en", "\n".join(f"so it is {NUMBERS[x]}" for x in words))
    sizes = {**TINY, "width": 32, "learning_rate": 0.01, "repeats": 3, "vocabulary_size": 300}
    return Translate(data=root, source="de", target="en", **sizes)


TASKS = {x.__name__: x for x in (language_model, classify_text, tag, link, translate)}

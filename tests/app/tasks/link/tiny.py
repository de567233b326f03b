import json

from hornwork.tasks import Link
from tests.app.examples import (
    MARKUP,
    TINY_TEXT,
    write,
)

IN_REPORT = [MARKUP]
VARIANT = ("jax", ["--precision=mixed_float16", "--devices=2"])


def schema(database, table, columns):
    return {
        "db_id": database,
        "table_names_original": [table, "other"],
        "column_names_original": [[-1, "*"], *([0, x] for x in columns), [1, "ref"]],
        "primary_keys": [1],
        "foreign_keys": [[len(columns) + 1, 1]],
    }


def make(root):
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
        data=root, repeats=16, word_swap=1.0, **{**TINY_TEXT, "learning_rate": 0.01, "width": 32}
    )


def has_learned(scores):
    return scores["f1"] > 0.95

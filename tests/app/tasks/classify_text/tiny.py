import numpy as np

from hornwork.tasks import ClassifyText
from tests.app.examples import (
    MARKUP,
    TINY_TEXT,
    write_table,
)

FILLERS = ["the", "NA", 'so, "so"', MARKUP, "it"]
CUES = {"<i>cold": "冷", "warm": "QQ", "é": "7"}

IN_REPORT = list(CUES)


def reviews(count):
    rng = np.random.default_rng(count)
    for n in range(count):
        label, cue = list(CUES.items())[n % 3]
        yield " ".join(rng.permutation([cue, *rng.choice(FILLERS, rng.integers(1, 3))])), label


def make(root):
    data = write_table(root / "reviews.csv", [("text", "label"), *reviews(120)])
    return ClassifyText(data=data, repeats=2, **TINY_TEXT)


def has_learned(scores):
    return scores["accuracy"] == scores["f1"] == 1

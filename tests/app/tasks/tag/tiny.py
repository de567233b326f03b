import numpy as np

from hornwork.tasks import Tag
from tests.app.examples import (
    MARKUP,
    TINY_TEXT,
    write,
)

IN_REPORT = ["<i>hue"]


def make(root):
    rng, parts = np.random.default_rng(0), ["Zoë B-who\nQuu I-who", "青 B-<i>hue", "a O", "is O"]
    sentences = ["\n".join(rng.choice(parts, rng.integers(1, 9))) for _ in range(100)]
    data = write(
        root / "names.conll", "\n\n".join([*sentences, *[f"{MARKUP} O\n青 B-<i>hue"] * 30])
    )
    return Tag(data=data, encoder="transformer", max_length=16, repeats=2, **TINY_TEXT)


def has_learned(scores):
    return scores["f1"] > 0.95

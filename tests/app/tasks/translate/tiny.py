from hornwork.tasks import Translate
from tests.app.examples import MARKUP, TINY_TEXT, write

NUMBERS = {"eins": "one", "zwei": "two", "drei": "three", "fünf": "five", "bold": MARKUP}

IN_REPORT = [MARKUP]


def make(root):
    words = list(NUMBERS) * 60
    write(root / "train.de", "\n".join(f"{x} ist es" for x in words))
    write(root / "train.en", "\n".join(f"so it is {NUMBERS[x]}" for x in words))
    sizes = {**TINY_TEXT, "width": 32, "learning_rate": 0.01, "repeats": 4, "vocabulary_size": 300}
    # There are only five sentences, so holding out any would hide a word from training.
    return Translate(
        data=root, validation_data=root / "train.de", source="de", target="en", **sizes
    )


def has_learned(scores):
    return scores["bleu"] > 90

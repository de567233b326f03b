from hornwork.tasks import LanguageModel
from tests.app.examples import MARKUP, TINY_TEXT, write

VERSE = f"Zoë has {MARKUP} 青\n"

IN_REPORT = [MARKUP]
VARIANT = ("torch", ["--precision=mixed_bfloat16", "--cutoffs=8", "--max_tokens=4"])


def make(root):
    data = write(root / "verse.txt", VERSE * 200)
    return LanguageModel(
        data=data, segment_length=8, memory=8, eval_memory=16, repeats=2, **TINY_TEXT
    )


def has_learned(scores):
    return scores["bits_per_character"] < 0.1

"""Sentences with their spans marked."""

from collections.abc import Sequence

from hornwork.data.text.tags import Sentence, entities
from hornwork.report.sections import Section, spaced
from hornwork.report.texts import SHOWN, marked

_MAX_WORDS = 100


def _passage(sentence: Sentence, tags: Sequence[str], names: Sequence[str]) -> str:
    separator, words = "" if sentence.is_character_level else " ", sentence.words[:_MAX_WORDS]
    parts: list[tuple[str, str | None]] = []
    done = 0
    for first, after, label in entities(tags[:_MAX_WORDS], names):
        parts += [
            (separator.join(["", *words[done:first], ""]), None),
            (separator.join(words[first:after]), label),
        ]
        done = after
    return marked([*parts, (separator.join(["", *words[done:]]), None)])


def labeled(sentences: Sequence[Sentence], names: Sequence[str]) -> str:
    shown = (sentences[row] for row in spaced(len(sentences), SHOWN))
    return "".join(_passage(x, x.tags, names) for x in shown)


def tagged_sentences(
    sentences: Sequence[Sentence], predictions: Sequence[Sequence[str]], names: Sequence[str]
) -> Section:
    pairs = [x for x in zip(sentences, predictions, strict=True) if {*x[0].tags, *x[1]} != {"O"}]
    rows = "".join(
        f"<tr><td>{_passage(x, x.tags, names)}</td><td>{_passage(x, y, names)}</td></tr>"
        for x, y in pairs[:SHOWN]
    )
    html = f"<table><tr><th>labels</th><th>predictions</th></tr>{rows}</table>"
    return Section("Spans", "The first validation sentences with a true or predicted span.", html)

"""Sentences with their spans marked."""

from collections.abc import Sequence

from hornwork.report.sections import Section
from hornwork.report.texts import SHOWN, marked
from hornwork.tasks.tag.tagged import Sentence, entities

_LONGEST = 100


def tagged_sentences(
    sentences: Sequence[Sentence], guesses: Sequence[Sequence[str]], names: Sequence[str]
) -> Section:
    def passage(sentence: Sentence, tags: Sequence[str]) -> str:
        gap, words = "" if sentence.is_character_level else " ", sentence.words[:_LONGEST]
        parts: list[tuple[str, str | None]] = []
        done = 0
        for first, after, label in entities(tags[:_LONGEST], names):
            parts += [
                (gap.join(["", *words[done:first], ""]), None),
                (gap.join(words[first:after]), label),
            ]
            done = after
        return marked([*parts, (gap.join(["", *words[done:]]), None)])

    pairs = [x for x in zip(sentences, guesses, strict=True) if {*x[0].tags, *x[1]} != {"O"}]
    rows = "".join(
        f"<tr><td>{passage(x, x.tags)}</td><td>{passage(x, y)}</td></tr>" for x, y in pairs[:SHOWN]
    )
    html = f"<table><tr><th>labels</th><th>predictions</th></tr>{rows}</table>"
    return Section("Spans", "The first validation sentences that have any.", html)

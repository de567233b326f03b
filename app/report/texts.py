"""What a model makes of some texts."""

from collections.abc import Iterable, Mapping, Sequence

from matplotlib.figure import Figure

from hornwork.data.tagged import Sentence, entities
from hornwork.report.sections import Section, plot, table, text

SHOWN, _LONGEST = 12, 100


def memory(bits: Mapping[int, float], characters: int) -> Section:
    figure = Figure(figsize=(4.5, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="tokens of memory", ylabel="bits a character")
    axes.plot(list(bits), list(bits.values()), "o-")
    axes.spines[["top", "right"]].set_visible(False)
    note = f"The stored model on the first {characters:,} characters of the validation text."
    return Section("What memory adds", note, plot(figure, "Bits a character by memory"))


def marked(parts: Iterable[tuple[str, str | None]]) -> str:
    """A passage of parts, each of which is plain or else marked, and labelled if that is given."""

    def part(words: str, label: str | None) -> str:
        shown = "<br>".join(map(text, words.split("\n")))
        tag = f" <small>{text(label)}</small>" if label else ""
        return shown if label is None else f"<mark>{shown}{tag}</mark>"

    return f'<div class="passage">{"".join(part(*x) for x in parts)}</div>'


def continuations(prompts: Sequence[str], answers: Sequence[str]) -> Section:
    passages = [marked([(x, ""), (y, None)]) for x, y in zip(prompts, answers, strict=True)]
    note = "Drawn by top-p sampling. The marked prompts are from the validation text."
    return Section("Continuations", note, "".join(passages))


def examples(title: str, note: str, header: Sequence[str], rows: Sequence[Sequence]) -> Section:
    return Section(title, note, table(header, rows[:SHOWN]))


def tagged_sentences(sentences: Sequence[Sentence], guesses: Sequence[Sequence[str]]) -> Section:
    def passage(sentence: Sentence, tags: Sequence[str]) -> str:
        gap, words = "" if sentence.is_spelled else " ", sentence.words[:_LONGEST]
        parts: list[tuple[str, str | None]] = []
        done = 0
        for first, after, label in entities(tags[:_LONGEST]):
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

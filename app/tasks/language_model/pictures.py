"""What a language model gains from memory, and how it continues prompts."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from hornwork.report.sections import Section, plot
from hornwork.report.texts import marked


def memory(bits: Mapping[int, float], characters: int) -> Section:
    figure = Figure(figsize=(4.5, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="tokens of memory", ylabel="bits a character")
    axes.plot(list(bits), list(bits.values()), "o-")
    axes.spines[["top", "right"]].set_visible(False)
    note = f"The stored model on the first {characters:,} characters of the validation text."
    return Section("What memory adds", note, plot(figure, "Bits a character by memory"))


def continuations(prompts: Sequence[str], answers: Sequence[str]) -> Section:
    passages = [marked([(x, ""), (y, None)]) for x, y in zip(prompts, answers, strict=True)]
    note = "Drawn by top-p sampling. The marked prompts are from the validation text."
    return Section("Continuations", note, "".join(passages))

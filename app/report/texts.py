"""Report sections that show a model's output on sample texts."""

from collections.abc import Iterable, Sequence

from hornwork.report.sections import Section, table, text

SHOWN = 12


def marked(spans: Iterable[tuple[str, str | None]]) -> str:
    """Return the HTML of a passage of (text, label) spans.

    A span is plain if its label is None, and highlighted otherwise. An empty label is not shown.
    """

    def span(words: str, label: str | None) -> str:
        shown = "<br>".join(map(text, words.split("\n")))
        tag = f" <small>{text(label)}</small>" if label else ""
        return shown if label is None else f"<mark>{shown}{tag}</mark>"

    return f'<div class="passage">{"".join(span(*x) for x in spans)}</div>'


def examples(title: str, note: str, header: Sequence[str], rows: Sequence[Sequence]) -> Section:
    return Section(title, note, table(header, rows[:SHOWN]))

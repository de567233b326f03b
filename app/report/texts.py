"""What a model makes of some texts."""

from collections.abc import Iterable, Sequence

from hornwork.report.sections import Section, table, text

SHOWN = 12


def marked(parts: Iterable[tuple[str, str | None]]) -> str:
    """A passage of parts, each of which is plain or else marked, and labelled if that is given."""

    def part(words: str, label: str | None) -> str:
        shown = "<br>".join(map(text, words.split("\n")))
        tag = f" <small>{text(label)}</small>" if label else ""
        return shown if label is None else f"<mark>{shown}{tag}</mark>"

    return f'<div class="passage">{"".join(part(*x) for x in parts)}</div>'


def examples(title: str, note: str, header: Sequence[str], rows: Sequence[Sequence]) -> Section:
    return Section(title, note, table(header, rows[:SHOWN]))

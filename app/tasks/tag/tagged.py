"""Tagged sentences: their files, and the entities that their tags spell."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hornwork.core.errors import UserError
from hornwork.data.tables import table_files
from hornwork.data.text import text_files

CONLL = (".conll", ".txt", ".iob", ".iob2", ".bio")
_PREFIXED = re.compile(r"([BIESLU])-(.+)")


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]
    is_spelled: bool = False  # Its "words" are the characters of one text.


def read_conll(path: Path, encoding: str) -> list[Sentence]:
    """A word first and its tag last on each line, and a blank line between sentences."""
    sentences, width = [], 0
    lines = enumerate(text_files.read_text(path, encoding).split("\n"), 1)
    for is_text, group in itertools.groupby(lines, lambda x: bool(x[1].strip())):
        rows = [(n, _cells(line)) for n, line in group] if is_text else []
        rows = [x for x in rows if x[1][0] != "-DOCSTART-"]
        width = width or (len(rows[0][1]) if rows else 0)
        for number, cells in rows:
            if len(cells) != max(width, 2) or not (cells[0] and cells[-1]):
                raise UserError(
                    f"{path}, line {number}: expected {max(width, 2)} columns, from the word to "
                    f"its tag, but found {cells}."
                )
        if rows:
            sentences.append(Sentence([x[0] for _, x in rows], [x[-1] for _, x in rows]))
    return sentences


def _cells(line: str) -> list[str]:
    line = line.rstrip()
    return [x.strip(" ") for x in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)


def read_table(path: Path, columns: dict[str, str], encoding: str) -> list[Sentence]:
    """A letter for each character of the text, or else a tag for each word, between spaces."""
    rows = table_files.read_columns(path, columns, encoding)
    is_spelled = all(len(tags.split()) == 1 for _, (_, tags) in rows)
    cut, unit = (list, "characters") if is_spelled else (str.split, "words")
    sentences = [Sentence(cut(text), cut(tags), is_spelled) for _, (text, tags) in rows]
    for (line, _), (words, tags, _) in zip(rows, sentences, strict=True):
        if len(words) != len(tags):
            raise UserError(f"{path}, line {line}: {len(words)} {unit}, but {len(tags)} tags.")
    return sentences


def entities(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Each one's first word, the word after its last, and its type.

    As in conlleval, an I that follows another type starts an entity. Tags with no prefix make one
    of each run, and O is none.
    """
    start, current, is_closed = 0, "", False
    for index, tag in enumerate([*tags, "O"]):
        match = _PREFIXED.fullmatch(tag)
        prefix, kind = match.groups() if match else ("I", "" if tag == "O" else tag)
        if is_closed or kind != current or prefix in "BSU":
            if current:
                yield start, index, current
            start, current = index, kind
        is_closed = prefix in "ESLU"


def check_tags(path: Path, sentences: Sequence[Sentence]) -> None:
    """A header, a comment or a slip of the hand would otherwise become a class."""
    if not sentences or sentences[0].is_spelled:
        return
    tags = {tag for sentence in sentences for tag in sentence.tags}
    table_files.check_spelling(path, tags)
    prefixed = sorted(x for x in tags if _PREFIXED.fullmatch(x))
    if prefixed and (others := sorted(tags - {*prefixed, "O"})):
        raise UserError(
            f"{path} has tags such as {prefixed[0]!r}, so the others must be O, not {others[0]!r}."
        )

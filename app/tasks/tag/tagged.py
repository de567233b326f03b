"""Reading tagged sentences from tables, and decoding their tags into entities."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hornwork.core.errors import UserError
from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.tables import table_files

_PREFIXED = re.compile(r"([BIMESLU])-(.+)")
_UNDERSCORED = re.compile(r"([BIMESLU])_(.+)")
_BARE = re.compile(r"([BIMESLU])()")
_UNTYPED = "entity"


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]
    is_character_level: bool = False  # Its "words" are the characters of one text.


def read_table(
    path: Path, columns: dict[str, str], encoding: str, skip_bad_rows: bool
) -> list[Sentence]:
    """Read rows whose tags are one letter per character, or one space-separated tag per word."""
    rows = table_files.read_columns(path, columns, encoding, skip_bad_rows)
    is_character_level = all(len(tags.split()) == 1 for _, (_, tags) in rows)
    split, unit = (list, "characters") if is_character_level else (str.split, "words")
    sentences = [Sentence(split(text), split(tags), is_character_level) for _, (text, tags) in rows]
    problems = [
        f"{path}, line {line}: {len(words)} {unit}, but {len(tags)} tags."
        for (line, _), (words, tags, _) in zip(rows, sentences, strict=True)
        if len(words) != len(tags)
    ]
    handle_bad_rows(problems, skip_bad_rows)
    return [x for x in sentences if len(x.words) == len(x.tags)]


@functools.cache
def _scheme(names: tuple[str, ...]) -> re.Pattern:
    """Return the pattern of the tagging scheme. A protein's B and E are classes, not prefixes."""
    tags = set(names) - {"O"}
    if "B" in tags and all(map(_BARE.fullmatch, tags)) and not set(names) <= set("BME"):
        return _BARE
    return _UNDERSCORED if all(map(_UNDERSCORED.fullmatch, tags)) else _PREFIXED


def entities(tags: Sequence[str], names: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Yield (start, exclusive end, type) for each entity. `names` is the whole tag set.

    As in conlleval, an I that follows another type starts an entity. Each run of one tag without a
    prefix is an entity, except for O.
    """
    start, current, is_closed, scheme = 0, "", False, _scheme(tuple(names))
    for index, tag in enumerate([*tags, "O"]):
        match = scheme.fullmatch(tag)
        prefix, kind = (
            (match[1], match[2] or _UNTYPED) if match else ("I", "" if tag == "O" else tag)
        )
        if is_closed or kind != current or prefix in "BSU":
            if current:
                yield start, index, current
            start, current = index, kind
        is_closed = prefix in "ESLU"


def check_tags(path: Path, sentences: Sequence[Sentence]) -> None:
    """Refuse stray tags, so that a header, a comment or a typo does not become a class."""
    if not sentences or sentences[0].is_character_level:
        return
    tags = {tag for sentence in sentences for tag in sentence.tags}
    table_files.check_spelling(path, tags)
    prefixed = sorted(x for x in tags if _PREFIXED.fullmatch(x))
    if prefixed and (others := sorted(tags - {*prefixed, "O"})):
        raise UserError(
            f"{path} has tags such as {prefixed[0]!r}, so the others must be O, not {others[0]!r}."
        )

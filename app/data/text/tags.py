"""Tagged sentences, their tagging schemes, and the entities that the tags mark."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_PREFIXED = re.compile(r"([BIMESLU])-(.+)")
_UNDERSCORED = re.compile(r"([BIMESLU])_(.+)")
_BARE = re.compile(r"([BIMESLU])()")
_SUFFIXED = re.compile(r"(.+)[-_]([BIMESLU])")
_UNTYPED = "entity"


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]
    is_character_level: bool = False  # Its "words" are the characters of one text.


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


def with_prefixes(names: set[str]) -> dict[str, str]:
    """Map each tag to its usual spelling, which is B-LOC for LOC-B in a set of such tags."""
    suffixed = {x: f"{match[2]}-{match[1]}" for x in names if (match := _SUFFIXED.fullmatch(x))}
    prefixed = [x for x in names if _PREFIXED.fullmatch(x) or _UNDERSCORED.fullmatch(x)]
    has_suffixes = len(suffixed) > max(len(prefixed), len(names - {"O"}) / 2)
    return {x: suffixed.get(x, x) if has_suffixes else x for x in names}


def marks_spans(tags: Sequence[str]) -> bool:
    """Return whether O is common, or else most tags have a scheme's prefix or suffix."""
    patterns, names = (_PREFIXED, _UNDERSCORED, _BARE, _SUFFIXED), set(tags)
    marked = {x for x in names if any(pattern.fullmatch(x) for pattern in patterns)}
    return 5 * tags.count("O") > len(tags) or 2 * sum(x in marked for x in tags) > len(tags)


def stray_tag(names: set[str]) -> str | None:
    """Return a tag that has no prefix although others have one, such as a typo."""
    prefixed = {x for x in names if _PREFIXED.fullmatch(x)}
    return min(names - prefixed - {"O"}, default=None) if prefixed else None

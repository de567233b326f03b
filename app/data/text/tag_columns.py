"""The columns of a tagged file, and which of them hold the words and the tags."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection
from pathlib import Path

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.tables.table import Unlabeled
from hornwork.data.tables.table_files import check_spelling
from hornwork.data.text import tags
from hornwork.data.text.tags import Sentence

_NUMBER = re.compile(r"-?\d+([-.:]\d+)*")
_MARK = re.compile(r"[-_+*]?|-X-|.+=.+|(no_?)?space.*|yes|no|true|false", re.IGNORECASE)
_CHUNK = re.compile(r"[BIES]-([NVP][PC]|ADJP|ADVP|SBAR|PRT)")


@dataclasses.dataclass(frozen=True)
class Columns:
    """For each column's name or number, the cells of each sentence. `lines` has their starts."""

    path: Path
    lines: list[int]
    cells: dict[str, list[list[str]]]
    is_character_level: bool = False

    @functools.cached_property
    def _flat(self) -> dict[str, list[str]]:
        return {name: list(itertools.chain(*rows)) for name, rows in self.cells.items()}

    def _is_bookkeeping(self, name: str) -> bool:
        """Return whether a column holds marks, positions, or one value for each sentence."""
        values, rows = set(self._flat[name]), [x for x in self.cells[name] if x[1:]]
        if all(map(_NUMBER.fullmatch, values)) and all(len(set(x)) == len(x) for x in rows):
            return True
        is_constant = bool(rows) and all(len(set(x) - {""}) <= 1 for x in rows)
        return is_constant or all(map(_MARK.fullmatch, values))

    def word_column(self) -> str:
        """Return the first column that has a large vocabulary and no tags."""
        sizes = {
            name: len(set(values))
            for name, values in self._flat.items()
            if not (self._is_bookkeeping(name) or tags.marks_spans(values))
            and not all(map(_NUMBER.fullmatch, values))
        }
        large = [name for name, size in sizes.items() if 4 * size >= max(sizes.values())]
        return next(iter(large or self.cells))

    def tag_column(self, word: str, known: Collection[str]) -> str:
        """Return the only column that fits. A run's `known` tags choose among several."""
        flat, words = self._flat, self._flat[word]
        others = [x for x in flat if x != word and 2 * len(flat[x]) > len(words)]
        others = [x for x in others if set(known).intersection(flat[x]) - {"O"}] or others
        if spans := [x for x in others if tags.marks_spans(flat[x])]:
            fits = [x for x in spans if not _is_mostly_chunks(flat[x])] or spans
            fits = [x for x in fits if set(flat[x]) != {"O"}] or fits[:1]
            fits = fits[:1] + [x for x in fits[1:] if not _adds_nothing(flat[x], flat[fits[0]])]
        else:
            fits = [x for x in others if not (self._is_bookkeeping(x) or _is_lemma(flat[x], words))]
            fits = fits or others
        if fits[1:]:
            fits = [x for x in fits if set(flat[x]) <= set(known)][-1:] or fits
        if not fits:
            raise Unlabeled(f"{self.path} has no column with a tag for each word.")
        if fits[1:]:
            shown = [f"{x} ({', '.join(list(dict.fromkeys(flat[x]))[:3])})" for x in fits]
            raise UserError(
                f"In {self.path}, columns {' and '.join(shown)} may each hold the tags. Choose "
                "with --label_column."
            )
        return fits[0]

    def sentences(self, word: str, tag: str, skips: bool) -> list[Sentence]:
        """Return the sentences. Refuse stray tags, so that a typo does not become a class."""
        path, sentences, problems = self.path, [], []
        unit = "characters" if self.is_character_level else "words"
        for line, words, own in zip(self.lines, self.cells[word], self.cells[tag], strict=True):
            if len(words) != len(own):
                problems.append(f"{path}, line {line}: {len(words)} {unit}, but {len(own)} tags.")
            elif not (words and all(words) and all(own)):
                problems.append(f"{path}, line {line}: this sentence has an empty word or tag.")
            else:
                sentences.append(Sentence(words, own, self.is_character_level))
        handle_bad_rows(problems, skips)
        logger.info(f"Reading {path.name} with {unit} in column {word}, and tags in column {tag}.")
        if self.is_character_level or not sentences:
            return sentences
        usual = tags.with_prefixes({x for sentence in sentences for x in sentence.tags})
        if (names := set(usual.values())) == {"-1"}:
            raise Unlabeled(f"Every tag of {path} is -1, which means no label.")
        if all(map(_NUMBER.fullmatch, names)):
            raise UserError(
                f"The tags in column {tag} of {path} are numbers, so it is unknown which is O and "
                "which begin an entity. Replace them with names such as O and B-LOC, put the data "
                "set's dataset_info.json beside the file, or choose another --label_column."
            )
        check_spelling(path, names)
        if stray := tags.stray_tag(names):
            raise UserError(
                f"{path} has tags with prefixes such as B-, so the others must be O, not {stray!r}."
            )
        return [x._replace(tags=[usual[name] for name in x.tags]) for x in sentences]


def _is_mostly_chunks(values: list[str]) -> bool:
    return 2 * sum(bool(_CHUNK.fullmatch(x)) for x in values) > len(values) - values.count("O")


def _is_lemma(values: list[str], words: list[str]) -> bool:
    same = [a[:3].lower() == b[:3].lower() for a, b in zip(values, words, strict=False)]
    return 2 * sum(same) > len(words)


def _adds_nothing(inner: list[str], outer: list[str]) -> bool:
    """Return whether a column is a copy of `outer`, or marks other entities nested in its own."""
    covers = [b != "O" for a, b in zip(inner, outer, strict=False) if a != "O"]
    own, theirs = ({x[:2] for x in tags.entities(y, sorted(set(y)))} for y in (inner, outer))
    is_inside = sum(covers) >= 0.95 * len(covers) and len(covers) < len(outer) - outer.count("O")
    return inner == outer or (is_inside and 2 * len(own & theirs) < len(own))

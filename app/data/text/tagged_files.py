"""Reading tagged sentences from CoNLL files, and from tables of sentences or of words."""

import ast
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from hornwork.core.errors import UserError
from hornwork.data import splits
from hornwork.data.tables import table_files
from hornwork.data.tables.source import TableFile
from hornwork.data.tables.table import Table, Unlabeled, plain
from hornwork.data.text import conll, tags, text_files
from hornwork.data.text.tag_columns import Columns

_ALWAYS_CONLL = {*conll.ENDINGS, *conll.OTHER_ENDINGS, ".tsv"} - {".txt"}  # Unless it is a table.
_ONE_WORD = ("word", "token", "form")
_WORDS = ("tokens", "words", *_ONE_WORD, "text", "sentence")
_ENTITY_TAGS = ("label", "ner tags", "ner tag", "ner")
_TAGS = (*_ENTITY_TAGS, "labels", "tag", "tags", "pos")
_SENTENCE_ID = re.compile(r"(sent(ence)?|doc(ument)?) ?(#|id|idx|index|no|num|number)?")
_LIST = re.compile(r"""\[\s*(['"\d-].*|np\..*)?\]""", re.DOTALL)
_STRUCTURE = re.compile(r"""\[?\s*\{['"]|\[\s*[\[(]\s*\d""")
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\.\.\.|(?<![\w.])-?\d+""")


def find_splits(data: Path) -> splits.Splits[Path]:
    """Find the splits. BioBERT's sets have a `devel`, and a `train_dev` that joins two splits."""
    usual = tuple(dict.fromkeys(conll.ENDINGS + table_files.TEXT))
    usual = conll.OTHER_ENDINGS if text_files.files_in(data, conll.OTHER_ENDINGS) else usual
    named = {x.name.lower().partition(".")[0]: x for x in text_files.files_in(data, usual)}
    if "train" in named and "devel" in named:
        return splits.Splits(named["train"], named["devel"])
    return table_files.find_splits(data, usual)


@dataclasses.dataclass(frozen=True)
class TaggedReader:
    """Reads a file of any format. An empty column name is chosen by the file's content.

    Attributes:
        known: the tags of the run, if it has been trained.
    """

    word: str
    tag: str
    encoding: str
    skips: bool
    known: Collection[str] = ()

    def sentences(self, path: Path) -> list[tags.Sentence]:
        if (table := self._table(path)) is None:
            columns, word, tag = self._conll(path)
        else:
            word, tag = self._named_columns(table)
            columns = _by_word(table, word, tag) or _by_sentence(table, word, tag)
        if word == tag:
            raise UserError("--text_column and --label_column must name different columns.")
        if not columns.lines:
            return []
        return columns.sentences(word, tag or columns.tag_column(word, self.known), self.skips)

    def texts(self, path: Path) -> list[str]:
        """Return the texts to predict for. The file needs no tags, and may be plain text."""
        if (table := self._table(path)) is None:
            is_conll = text_files.ending(path) in _ALWAYS_CONLL
            if not (is_conll or conll.has_tags(path, self.encoding, self.known)):
                return text_files.lines_of(path, self.encoding)
            columns, word, _ = dataclasses.replace(self, tag="")._conll(path)
            return list(map(" ".join, columns.cells[word]))
        tag = _first_named(table, [self.tag] if self.tag else _TAGS)
        word, _ = dataclasses.replace(self, tag="")._named_columns(table)
        if by_word := _by_word(table, word, tag):
            return list(map(" ".join, by_word.cells[word]))
        word = self.word or _first_named(table, ["text"]) or word
        lists = _lists(table, word)
        return list(map(" ".join, lists) if lists else table.filled_column(word))

    def _is_header(self, cells: list[str], needs_tags: bool = False) -> bool:
        names = set(map(plain, cells))
        has_tags = not needs_tags or not names.isdisjoint([plain(self.tag), *_TAGS])
        return has_tags and not names.isdisjoint([plain(self.word)] if self.word else _WORDS)

    def _table(self, path: Path) -> Table | None:
        """Return the file's table, or None if it is CoNLL."""
        ending = text_files.ending(path)
        if ending not in set(table_files.ENDINGS) - {*conll.ENDINGS, ".dat"}:
            return None
        if ending == ".tsv":
            text = text_files.read_text(path, self.encoding).lstrip()
            top = [re.split(r"[\t,;|]", x.replace('"', "")) for x in text.split("\n", 50)[:50]]
            is_header = dataclasses.replace(self, word=self.word.strip("0123456789"))._is_header
            is_first = is_header(top[0]) and not tags.marks_spans(top[0][1:])
            has_header = is_first or any(is_header(x, needs_tags=True) for x in top)
            if not has_header and re.search(r"\n\s*\n", text):
                return None
        source = TableFile(path, self.encoding, self.skips)
        if self.word.isdecimal() and self.tag.isdecimal() and not source.has_names:
            return source.without_header(max(int(self.word), int(self.tag)))
        if (table := source.under_header(self._is_header)) is None:
            raise UserError(
                f"{path} has no header with {self.word or 'text'!r}, and is not CoNLL with blank "
                f"lines between sentences; it starts with {source.start!r}. Name its columns with "
                "--text_column and --label_column."
            )
        return table

    def _named_columns(self, table: Table) -> tuple[str, str]:
        """Return the word column, and the tag column if a flag or its name settles it."""
        if self.tag:
            table.column(self.tag)
        tag = _first_named(table, [self.tag] if self.tag else _ENTITY_TAGS)
        is_spaced = tag and not _lists(table, tag) and not _first_named(table, _ONE_WORD)
        names = [self.word] if self.word else ["text", *_WORDS] if is_spaced else _WORDS
        return _first_named(table, names), tag

    def _conll(self, path: Path) -> tuple[Columns, str, str]:
        is_header = functools.partial(self._is_header, needs_tags=True)
        columns, header = conll.read(path, self.encoding, self.skips, is_header)
        numbers = {plain(name): str(n) for n, name in enumerate(header, 1)}
        word, tag = (
            x if x.isdecimal() else numbers.get(plain(x), "") for x in (self.word, self.tag)
        )
        if not {word, tag} <= {"", *columns.cells}:
            raise UserError(
                f"--text_column and --label_column must be from 1 to {len(columns.cells)} for "
                f"{path}."
            )
        if conll.is_conllu(columns):
            return columns, word or "2", tag or "4"
        return columns, word or columns.word_column(), tag


def _first_named(table: Table, names: Sequence[str]) -> str:
    return next((x for name in names for x in table.header if plain(x) == plain(name)), "")


def _lists(table: Table, name: str) -> list[list[str]] | None:
    """Return a column's lists, written as JSON, Python or NumPy does, or None if it has others."""
    cells, lists = table.column(name), []
    if 2 * sum(bool(_LIST.fullmatch(x)) for x in cells) <= len(cells):
        return None
    for row, cell in enumerate(cells):
        try:
            items = _items(cell) if _LIST.fullmatch(cell) else []
        except (SyntaxError, ValueError):
            raise table.error(row, f"cannot parse {name!r} as a list.") from None
        if ... in items:
            raise table.error(row, f"NumPy cut {name!r} short. Save the table as JSON or Parquet.")
        lists.append(["" if x is None else str(x) for x in items])
    return lists


def _items(cell: str) -> list:
    try:
        return json.loads(cell)
    except ValueError:  # NumPy writes no commas, so Python would join the strings.
        return list(map(ast.literal_eval, _ITEM.findall(cell)))


def _with_names(table: Table, name: str, rows: list[list[str]]) -> list[list[str]]:
    """Replace ids with the class names that the data set declares."""
    names = {str(n): x for n, x in enumerate(table.class_names.get(plain(name), ()))}
    return [[names.get(x, x) for x in row] for row in rows] if names else rows


def _by_sentence(table: Table, word: str, tag: str) -> Columns:
    """Read a sentence from each row: lists, spaced words, or a letter for each character."""
    names = [x for x in ([tag] if tag else filter(table.has, table.header)) if x != word]
    if not (names := [x for x in names if not any(map(_STRUCTURE.match, table.column(x)))]):
        raise Unlabeled(
            f"{table.path} has no column with a tag for each word. If it has spans of characters, "
            "export it as CoNLL."
        )
    lists = {x: _lists(table, x) for x in [word, *names]}
    cells = {x: rows or [y.split() for y in table.column(x)] for x, rows in lists.items()}
    texts, is_character_level = table.column(word), False
    if not lists[word]:
        for name in names:
            is_unspaced = not lists[name] and all(len(x) <= 1 for x in cells[name])
            letters = list(map(list, table.column(name))) if is_unspaced else cells[name]
            if (tag and is_unspaced) or _has_one_per_character(texts, letters):
                cells, is_character_level = {word: list(map(list, texts)), name: letters}, True
                break
    if not tag:
        sizes = np.array(list(map(len, cells[word])))
        cells = {x: y for x, y in cells.items() if np.mean(sizes == list(map(len, y))) > 0.5}
    cells = {name: _with_names(table, name, rows) for name, rows in cells.items()}
    return Columns(table.path, table.lines.tolist(), cells, is_character_level)


def _has_one_per_character(texts: np.ndarray, rows: Sequence | np.ndarray) -> bool:
    pairs = zip(texts, rows, strict=True)
    count = sum(len(x) == len(y) > 1 and x.lower() != "".join(y).lower() for x, y in pairs)
    return count > 0.75 * len(texts)


def _by_word(table: Table, word: str, tag: str) -> Columns | None:
    """Read a word from each row, or return None if the rows hold sentences."""
    words, cells = (
        table.column(word),
        {x: table.column(x).tolist() for x in filter(table.has, table.header)},
    )
    if 10 * sum(" " in x for x in words) >= len(words) or _lists(table, word):
        return None
    if tag and (_lists(table, tag) or _has_one_per_character(words, table.column(tag))):
        return None
    others = [x for x in cells if x not in (word, tag) and not tags.marks_spans(cells[x])]
    starts = {
        name: {n for n, (a, b) in enumerate(itertools.pairwise(["", *cells[name]])) if b and a != b}
        for name in others
    }
    ids = [x for x in others if 0 in starts[x] and len(starts[x]) < len(words)]
    named = [x for x in ids if _SENTENCE_ID.fullmatch(plain(x))]
    is_tagged = any(tags.marks_spans(x) for name, x in cells.items() if name != word)
    if not (named or tag or is_tagged or plain(word) in _ONE_WORD):
        return None
    after_blanks = set((np.flatnonzero(np.diff(table.lines) > 1) + 1).tolist())
    if not (named or after_blanks):  # An id does not come back once its sentence has ended.
        named = [x for x in ids if 1 < len(starts[x]) == len(set(cells[x]) - {""})]
    has_sentence_id = any(not plain(x).startswith("doc") for x in named)
    bounds = {0, len(words)}.union(
        *(starts[x] for x in named), () if has_sentence_id else after_blanks
    )
    if not (named or after_blanks) or len(bounds) > len(words):
        if (is_tagged and any(len(x) > 1 for x in words)) or plain(word) in _ONE_WORD:
            raise UserError(
                f"{table.path} has one word in each row, but nothing shows where sentences end. "
                "Add a column named sentence_id, or a blank row after each sentence."
            )
        return None
    spans = list(itertools.pairwise(sorted(bounds)))
    rows = {x: _with_names(table, x, [y[a:b] for a, b in spans]) for x, y in cells.items()}
    return Columns(table.path, [int(table.lines[a]) for a, _ in spans], rows)

"""Files with a word on each line and a blank line between sentences."""

import itertools
import re
import statistics
from pathlib import Path

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.tables.table import Rows
from hornwork.data.text import text_files
from hornwork.tasks.tag.tagged import Sentence

ENDINGS = (".conll", ".txt", ".iob", ".iob2", ".bio")
OTHER_ENDINGS = (".conllu", ".bmes", ".bioes")
_CONLLU_COLUMNS, _UPOS = 10, 3
_NON_WORD_ID = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes.


def read(
    path: Path, encoding: str, skip_bad_rows: bool, columns: tuple[str, str]
) -> list[Sentence]:
    """Read sentences. `columns` are the word and tag columns; a non-numeric one is detected."""
    blocks = _blocks(path, encoding)
    plain = [cells for rows in blocks for _, cells in rows if not cells[0].startswith("#")]
    width = max(statistics.mode(map(len, plain or [[]])), 2)
    tags = {"#", "O", *(cells[-1] for cells in plain)}
    blocks = list(filter(None, (_without_comments(rows, width, tags) for rows in blocks)))
    word, tag = 0, width - 1
    if width > 2 and _are_numbered(blocks):
        blocks = [[x for x in rows if not _NON_WORD_ID.fullmatch(x[1][0])] for rows in blocks]
        is_conllu = width == _CONLLU_COLUMNS and all(
            re.fullmatch(r"\d+|_", x[6]) for x in plain if x[6:]
        )
        word, tag = 1, _UPOS if is_conllu else tag
    word, tag = (
        int(x) - 1 if x.isdecimal() else n for x, n in zip(columns, (word, tag), strict=True)
    )
    if not 0 <= min(word, tag) <= max(word, tag) < width:
        raise UserError(f"--text_column and --label_column must be from 1 to {width} for {path}.")
    if width > 2:
        logger.info(
            f"Reading the words of {path.name} from column {word + 1}, and the tags from {tag + 1}."
        )

    sentences, problems = [], []
    for rows in blocks:
        if bad := [(n, x) for n, x in rows if len(x) != width or not (x[word] and x[tag])]:
            problems.append(
                f"{path}, line {bad[0][0]}: expected {width} columns, from the word to its tag, "
                f"but found {bad[0][1]}."
            )
        elif rows:
            sentences.append(Sentence([x[word] for _, x in rows], [x[tag] for _, x in rows]))
    handle_bad_rows(problems, skip_bad_rows)
    return sentences


def _blocks(path: Path, encoding: str) -> list[Rows]:
    lines = enumerate(text_files.read_text(path, encoding).split("\n"), 1)
    return [
        [(n, cells) for n, line in group if (cells := _cells(line))[0] != "-DOCSTART-"]
        for is_text, group in itertools.groupby(lines, lambda x: bool(x[1].strip()))
        if is_text
    ]


def _cells(line: str) -> list[str]:
    line = line.rstrip()
    return [x.strip(" ") for x in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)


def _without_comments(rows: Rows, width: int, tags: set[str]) -> Rows:
    """Drop the comments above a sentence. A word may start with # too, but then it has a tag."""

    def is_comment(row: tuple[int, list[str]]) -> bool:
        _, cells = row
        is_tag = cells[-1] in tags or cells[-1][1:2] == "-"
        has_tag = len(cells) == width and (cells[0].strip("#") or is_tag)
        return cells[0].startswith("#") and not has_tag

    return list(itertools.dropwhile(is_comment, rows))


def _are_numbered(blocks: list[Rows]) -> bool:
    """Return whether the first column counts up in most sentences."""

    def counts(rows: Rows) -> bool:
        cells = [x[0] for _, x in rows if not _NON_WORD_ID.fullmatch(x[0])]
        return all(x.isdecimal() for x in cells) and all(
            int(b) == int(a) + 1 for a, b in itertools.pairwise(cells)
        )

    return 2 * sum(map(counts, blocks)) > len(blocks)

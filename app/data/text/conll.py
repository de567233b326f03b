"""Files with a word on each line and a blank line between sentences."""

import itertools
import re
import statistics
from collections.abc import Collection
from pathlib import Path

from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.tables.source import Test
from hornwork.data.tables.table import Rows
from hornwork.data.text import tags, text_files
from hornwork.data.text.tag_columns import Columns

ENDINGS = (".conll", ".txt", ".iob", ".iob2", ".bio")
OTHER_ENDINGS = (".conllu", ".bmes", ".bioes")
_NON_WORD_ID = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes.


def read(path: Path, encoding: str, skips: bool, is_header: Test) -> tuple[Columns, list[str]]:
    """Return the columns, numbered from 1, and the header if there is one."""
    blocks = _blocks(path, encoding)
    header = blocks[0].pop(0)[1] if blocks and blocks[0] and is_header(blocks[0][0][1]) else []
    plain = [cells for rows in blocks for _, cells in rows if not cells[0].startswith("#")]
    width = statistics.mode(map(len, plain or [["#", "O"]]))
    last = {"#", "O", *(cells[-1] for cells in plain)}
    blocks = [_without_comments(rows, width, last) for rows in blocks]
    if width > 2 and _are_numbered(list(filter(None, blocks))):
        blocks = [[x for x in rows if not _NON_WORD_ID.fullmatch(x[1][0])] for rows in blocks]
    kept, problems = [], []
    for rows in filter(None, blocks):
        if bad := [(n, x) for n, x in rows if len(x) - _has_extra_mark(x, width) != width]:
            problems.append(
                f"{path}, line {bad[0][0]}: expected {width} columns, from the word to its tag, "
                f"but found {bad[0][1]}."
            )
        else:
            kept.append(rows)
    handle_bad_rows(problems, skips)
    cells = {str(n + 1): [[x[n] for _, x in rows] for rows in kept] for n in range(width)}
    return Columns(path, [rows[0][0] for rows in kept], cells), header


def is_conllu(columns: Columns) -> bool:
    """Return whether there are ten columns, with numbers for the positions and the heads."""
    numbers = (x for n in "17" for cells in columns.cells[n] for x in cells)
    return len(columns.cells) == 10 and all(x.isdecimal() or x == "_" for x in numbers)


def has_tags(path: Path, encoding: str, known: Collection[str]) -> bool:
    """Tell a CoNLL file from plain text: its lines have one width, and a `known` tag each."""
    rows = [x for rows in _blocks(path, encoding) for _, x in rows if not x[0].startswith("#")]
    width, names = statistics.mode(map(len, rows or [[]])), set(filter(str.isupper, known))
    names |= {x for x in known if len(x) > 1}
    for column in zip(*(x for x in rows if len(x) == width > 1), strict=True):
        usual = tags.with_prefixes(set(column))
        if sum(usual[x] in names for x in column) > 0.8 * len(rows):
            return True
    return False


def _has_extra_mark(cells: list[str], width: int) -> bool:
    return len(cells) == width + 1 and "SpaceAfter" in cells[-1]


def _blocks(path: Path, encoding: str) -> list[Rows]:
    lines = enumerate(text_files.read_text(path, encoding).split("\n"), 1)
    return [
        [(n, cells) for n, line in group if (cells := _cells(line))[0] != "-DOCSTART-"]
        for is_text, group in itertools.groupby(lines, lambda x: bool(x[1].strip()))
        if is_text
    ]


def _cells(line: str) -> list[str]:
    if re.fullmatch(r'"[^\t]+"(\t"[^\t]+")+', line := line.rstrip()):  # As R writes tables.
        return [x[1:-1].replace('""', '"') for x in line.split("\t")]
    return [x.strip(" ") for x in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)


def _without_comments(rows: Rows, width: int, last: set[str]) -> Rows:
    """Drop the comments above a sentence. A word may start with # too, but then it has a tag."""

    def is_comment(row: tuple[int, list[str]]) -> bool:
        _, cells = row
        is_tag = cells[-1] in last or cells[-1][1:2] == "-"
        has_tag = len(cells) == width and (cells[0].strip("#") or is_tag or "O" in cells)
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

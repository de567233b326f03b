"""Lists with a `file class` line for each file, as Caffe, mmpretrain and PaddleClas read them."""

import collections
import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data import splits
from hornwork.data.formats.file_index import FileIndex
from hornwork.data.tables.table import Table
from hornwork.data.text import text_files

_NAMES_FILE = re.compile(
    r"(.*_)?(class(es|_?names)|synset(s|_words)|labels|label_(list|names))\.txt", re.IGNORECASE
)


def lists_among(paths: Sequence[Path]) -> list[Path]:
    """Return the files that may be lists. Beside train.txt, labels.txt holds the class names."""
    texts = [x for x in paths if text_files.ending(x) == ".txt"]
    has_splits = any(splits.role_of(x.stem) for x in texts)
    return [x for x in texts if not (has_splits and _NAMES_FILE.fullmatch(x.name))]


def read(path: Path, index: FileIndex, encoding: str) -> Table | None:
    """Return the list as a table, or None if most of its lines name no file."""
    lines = []
    with contextlib.suppress(UserError):  # The reader of tables has reported unreadable text.
        lines = [x for x in text_files.numbered_lines(path, encoding) if x[1].strip()[0] != "#"]
    rows = [(number, _cells(line.strip(), index)) for number, line in lines]
    is_found = [bool(index.find(cells[0])) for _, cells in rows]
    if 2 * sum(is_found) < max(len(rows), 1):
        return None
    first = is_found.index(True)  # A title or a header may come first.
    rows = [x for n, x in enumerate(rows) if n >= first or re.search(r"\.\w{3}", x[1][0])]
    widths = {len(cells) for _, cells in rows}
    if min(widths) == max(widths) > 2:
        return Table.of(path, " ", [str(n + 1) for n in range(max(widths))], rows)
    # Datumaro writes all the classes of a file on its line.
    rows = [(number, [file, x]) for number, (file, *labels) in rows for x in labels or [""]]
    return Table.of(path, " ", ["1", "2"], rows)


def _cells(line: str, index: FileIndex) -> list[str]:
    """Split a line after the longest start that names a file, since a name may hold spaces."""
    ends = [*reversed([x.start() for x in re.finditer(r"\s+", line)]), len(line)]
    end = next((n for n in ends if index.find(line[:n].strip('"'))), ends[0])
    rest = line[end:].strip()
    return [line[:end].strip('"'), *(rest.split() if re.fullmatch(r"[-\d\s]*", rest) else [rest])]


def declared_names(paths: Iterable[Path], labels: Collection[str], encoding: str) -> dict[str, str]:
    """Return the name of each numeric label, from a file such as classes.txt.

    A line is `NAME` or `NUMBER NAME`. Lines count from 0, unless the labels end at their count.
    """
    path = next((x for x in paths if _NAMES_FILE.fullmatch(x.name)), None)
    if path is None or not labels or not all(x.isdecimal() for x in labels):
        return {}
    lines, numbers = [x.strip() for x in text_files.lines_of(path, encoding)], set(map(int, labels))
    numbered = [match for x in lines if (match := re.fullmatch(r"(\d+)[\s,:]+(.+)", x))]
    if len(numbered) == len(lines):
        names = {int(x[1]): x[2] for x in numbered}
    else:
        names = dict(enumerate(lines, int(0 not in numbers and len(lines) in numbers)))
    if unnamed := numbers - set(names):
        raise UserError(f"{path} names {len(names):,} classes, but not the label {min(unnamed)}.")
    logger.info(f"Reading the class names from {path}.")
    counts = collections.Counter(names.values())  # Two ImageNet classes are "crane".
    names = {n: name if counts[name] == 1 else f"{name} ({n})" for n, name in names.items()}
    return {x: names[int(x)] for x in labels}


def folder_names(lines: Iterable[Sequence[str]]) -> dict[str, str]:
    """Return each numeric label's folder, if these (file, label) pairs have a folder per label."""
    pairs = {(label, *file.replace("\\", "/").split("/")[-2:-1]) for file, label in lines}
    names = {x[0]: x[1] for x in pairs if x[1:] and x[0].isdecimal()}
    return names if len(set(names.values())) == len(pairs) else {}

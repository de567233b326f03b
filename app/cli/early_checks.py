"""Refusals that need no framework, whose import takes seconds. The task checks again, and more."""

import codecs
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import BUILT_IN, absolute
from hornwork.data.tables import table_files
from hornwork.data.tables.source import TableFile
from hornwork.data.text import aligned, text_files

# The tasks whose data is a table with a header, and the endings that each looks for first.
_ON_TABLES = {
    "regress": table_files.DELIMITED,
    "recommend_next": table_files.DELIMITED,
    "classify_text": table_files.TEXT,
}
_COLUMNS = ("target", "smiles", "text", "pair", "label", "user", "item", "time")
_MOST_BYTES = 5 * 2**20  # A larger file would take longer to read twice.


def check_data(task: str, arguments: Sequence[str]) -> None:
    """It goes by the flags that are written as --name=value, since the others are not known yet."""
    given = dict(x.lstrip("-").partition("=")[::2] for x in arguments if x.startswith("-"))
    if ":" in task or not (data := given.get("data")) or data.startswith(BUILT_IN):
        return
    if not (path := Path(absolute(data))).exists():
        raise UserError(f"{path} does not exist.")
    if "skip_bad_rows" in given or not _is_encoding(encoding := given.get("encoding", "utf-8")):
        return
    with _without_messages():  # The task gives the warnings.
        if task in _ON_TABLES:
            _check_table(path, task, given, encoding)
        elif task == "translate" and given.get("source") and given.get("target"):
            _check_sides(path, given["source"], given["target"], encoding)


@contextlib.contextmanager
def _without_messages() -> Iterator[None]:
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _is_encoding(name: str) -> bool:
    try:
        return isinstance(codecs.encode("", name), bytes)
    except (LookupError, TypeError, ValueError):
        return False


def _check_table(path: Path, task: str, given: dict[str, str], encoding: str) -> None:
    columns = {f"--{x}_column": name for x in _COLUMNS if (name := given.get(f"{x}_column"))}
    if any(x.isdecimal() for x in columns.values()):
        return
    with contextlib.suppress(UserError):  # A task may know further names for its file.
        path = table_files.find_splits(path, _ON_TABLES[task]).training or path
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        return
    if columns:
        table_files.read_whole(path, columns, encoding, skips=False, uses_all=task == "regress")
    else:
        TableFile(path, encoding, skips=False)


def _check_sides(path: Path, source: str, target: str, encoding: str) -> None:
    file = text_files.find_splits(path, [f".{source.lstrip('.').lower()}"]).training
    if file and file.stat().st_size <= _MOST_BYTES:
        aligned.read_pairs(file, aligned.other_side(file, target), encoding, skips=False)

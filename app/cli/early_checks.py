"""Data checks that run before the slow framework import. The task repeats and extends them."""

import codecs
import contextlib
from collections.abc import Sequence
from pathlib import Path

from hornwork.core.console import silenced
from hornwork.core.errors import UserError
from hornwork.core.paths import BUILT_IN, absolute
from hornwork.data.tables import table_files
from hornwork.data.tables.source import TableFile
from hornwork.data.text import aligned, text_files

# The tasks whose data is a table with a header, and the extensions that each looks for first.
_TABLE_TASKS = {
    "regress": table_files.DELIMITED,
    "classify_table": table_files.DELIMITED,
    "recommend_next": table_files.DELIMITED,
    "classify_text": table_files.TEXT,
}
_COLUMNS = ("target", "smiles", "text", "pair", "label", "user", "item", "time", "group")
_MAX_BYTES = 5 * 2**20  # Reading a larger file twice would cost more time than it saves.


def check_data(task: str, arguments: Sequence[str]) -> None:
    """Check the data, using only --name=value flags, since other forms cannot be parsed yet."""
    flags = dict(x.lstrip("-").partition("=")[::2] for x in arguments if x.startswith("-"))
    if ":" in task or not (data := flags.get("data")) or data.startswith(BUILT_IN):
        return
    if not (path := Path(absolute(data))).exists():
        raise UserError(f"{path} does not exist.")
    if "skip_bad_rows" in flags or not _is_encoding(encoding := flags.get("encoding", "utf-8")):
        return
    with silenced():  # The task logs the same warnings later.
        if task in _TABLE_TASKS:
            _check_table(path, task, flags, encoding)
        elif task == "translate" and flags.get("source") and flags.get("target"):
            _check_parallel_text(path, flags["source"], flags["target"], encoding)


def _is_encoding(name: str) -> bool:
    try:
        return isinstance(codecs.encode("", name), bytes)
    except (LookupError, TypeError, ValueError):
        return False


def _check_table(path: Path, task: str, flags: dict[str, str], encoding: str) -> None:
    columns = {f"--{x}_column": name for x in _COLUMNS if (name := flags.get(f"{x}_column"))}
    if any(x.isdecimal() for x in columns.values()):
        return
    with contextlib.suppress(UserError):  # The task may accept other file names.
        path = table_files.find_splits(path, _TABLE_TASKS[task]).training or path
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        return
    if columns:
        table_files.read_full_table(
            path, columns, encoding, skips=False, uses_all=task in ("regress", "classify_table")
        )
    else:
        TableFile(path, encoding, skips=False)


def _check_parallel_text(path: Path, source: str, target: str, encoding: str) -> None:
    file = text_files.find_splits(path, [f".{source.lstrip('.').lower()}"]).training
    if file and file.stat().st_size <= _MAX_BYTES:
        aligned.read_pairs(file, aligned.other_side(file, target), encoding, skips=False)

"""Entry points for reading tables, whether typed by hand or saved by programs."""

import dataclasses
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data import splits
from hornwork.data.tables import totals, typed_files
from hornwork.data.tables.source import TableFile
from hornwork.data.tables.table import Rows, Table, Unlabeled, plain
from hornwork.data.text import text_files

DELIMITED = (".csv", ".tsv", ".txt")
TEXT = (*DELIMITED, *typed_files.JSON)
ENDINGS = (*DELIMITED, ".dat", *typed_files.ENDINGS)


def endings_in(folder: Path, usual: Collection[str]) -> Collection[str]:
    """Return the `usual` extensions if `folder` has such a file, or else all table extensions.

    A file such as labels.txt does not count beside a training table of another format.
    """
    found, every = text_files.files_in(folder, usual), tuple(dict.fromkeys([*usual, *ENDINGS]))
    if found and all(x.suffix == ".txt" and not splits.role_of(x.stem) for x in found):
        tables = (x for y in (folder, folder / "data") for x in text_files.files_in(y, every))
        return {text_files.ending(x) for x in tables if splits.role_of(x.stem) == "train"} or usual
    return usual if found else every


def find_splits(
    data: Path, usual: Collection[str] = DELIMITED, or_named: Collection[str] = ()
) -> splits.Splits[Path]:
    return text_files.find_splits(data, endings_in(data, usual), or_named)


def read_text(path: Path) -> str:
    return unicodedata.normalize("NFC", text_files.read_text(path))  # Folder names are NFC too.


def read_table(path: Path, columns: Sequence[str]) -> Rows:
    """Return each row's line number and its cells, possibly empty, in the order of `columns`.

    The header may have extra columns or another order. A table without a header must have exactly
    these columns.
    """
    source = TableFile(path, "", short_rows="allow")
    if (table := source.with_columns(columns)) is not None:
        rows = table.rows(columns)
    else:
        rows = source.all_rows(lambda cells: len(cells) == len(columns))
        if source.has_names or max((len(x) for _, x in rows), default=0) != len(columns):
            raise UserError(f"{path} must be a table with the header {','.join(columns)}.")
    padding = [""] * len(columns)
    return [
        (n, [unicodedata.normalize("NFC", x) for x in row + padding[len(row) :]]) for n, row in rows
    ]


def read_named_table(
    path: Path, columns: dict[str, str], encoding: str, skips: bool | None = None
) -> Table:
    """Return the table as `read_full_table` does, but with any rows of totals."""
    return _with_columns(TableFile(path, encoding, skips), columns)


def read_full_table(
    path: Path,
    columns: dict[str, str],
    encoding: str,
    in_order: int = 0,
    skips: bool | None = None,
    uses_all: bool = False,
) -> Table:
    """Return the table whose header has `columns`, a map from each flag to its column name.

    The table has no header if the names are numbers, or if it holds just the first `in_order` or
    more of `columns`, in that order. Trailing rows of totals are dropped. If the task `uses_all`
    columns, an occasional short row is an error.
    """
    source = TableFile(path, encoding, skips, "refuse" if uses_all else "warn")
    return totals.without(_with_columns(source, columns, in_order))


def _with_columns(source: TableFile, columns: dict[str, str], in_order: int = 0) -> Table:
    source.announce(table := _locate(source, columns, in_order))
    return table


def _locate(source: TableFile, columns: dict[str, str], in_order: int) -> Table:
    names = list(columns.values())
    if len(set(map(plain, names))) < len(names):
        raise UserError(f"{' and '.join(columns)} must name different columns.")
    if len(names) > 1 and all(x.isdecimal() for x in names) and not source.has_names:
        return source.without_header(max(map(int, names)))
    if (table := source.with_columns(names[: in_order or None])) is not None:
        return table
    if in_order and not source.has_names:
        table = source.without_header(in_order)
        if in_order <= len(table.header) <= len(names):
            return dataclasses.replace(table, header=names[: len(table.header)])
    flags = " and ".join(", ".join(x for x in columns if x.startswith("--")).rsplit(", ", 1))
    raise Unlabeled(
        f"{source.path} has no header with {', '.join(map(repr, names))}; it starts with "
        f"{source.start!r}." + (flags and f" Name its columns with {flags}.")
    )


def check_spelling(path: Path | str, names: Iterable[str]) -> None:
    """Reject names that differ only trivially, as in case: they would silently count as two."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", key)
        if (other := seen.setdefault(key, name)) != name:
            raise UserError(f"{path} has both {other!r} and {name!r}. Spell it one way.")

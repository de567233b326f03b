"""A table file of any format, and the ways to locate the table in it."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from hornwork.core.console import logger
from hornwork.data.tables import delimited, typed_files
from hornwork.data.tables.cells import guess_separator, read_rows, trimmed
from hornwork.data.tables.table import Rows, Table, plain
from hornwork.data.text import text_files

Test = Callable[[list[str]], bool]


class TableFile:
    """A delimited, JSON, Parquet or Excel file. `skips` is as in `handle_bad_rows`."""

    def __init__(
        self,
        path: Path,
        encoding: str,
        skips: bool | None = None,
        short_rows: delimited.ShortRows = "warn",
    ) -> None:
        self.path, self._skips, self._short_rows = path, skips, short_rows
        self._is_text = not typed_files.is_typed(path)
        self._text = text_files.read_text(path, encoding) if self._is_text else ""
        self._sheets = {} if self._is_text else typed_files.sheets(path, encoding, skips)
        self.has_names = "" in self._sheets  # JSON and Parquet name their columns.

    @property
    def start(self) -> str:
        rows = [] if self._is_text else self.all_rows(bool)
        return (",".join(rows[0][1]) if rows else self._text).strip().partition("\n")[0][:100]

    def announce(self, table: Table) -> None:
        kind = f"text separated by {table.separator!r}"
        kind = kind if self._is_text else typed_files.FORMATS[text_files.ending(self.path)]
        logger.info(f"Reading {self.path} as {kind}, with {len(table):,} rows.")

    def all_rows(self, fits: Test) -> Rows:
        """Return the first nonempty sheet's rows, or split text so that most rows pass `fits`."""
        if not self._is_text:
            return [(n, trimmed(x)) for n, x in next(filter(None, self._sheets.values()), [])]
        separator = guess_separator(self._text, delimited.SEPARATORS, fits)
        return read_rows(self.path, self._text, separator, strict=False)

    def with_columns(self, names: Sequence[str]) -> Table | None:
        required = set(map(plain, names))
        return self.under_header(lambda cells: required <= set(map(plain, cells)))

    def under_header(self, is_header: Test) -> Table | None:
        if self._is_text:
            options = self._skips, self._short_rows
            found = {"": delimited.under_header(self.path, self._text, is_header, *options)}
        else:
            found = {x: self._of_sheet(rows, is_header) for x, rows in self._sheets.items()}
        tables = {name: table for name, table in found.items() if table is not None}
        first, *others = tables or [None]
        if others:
            logger.warning(f"Reading only the sheet {first!r} of {self.path}, not {others[0]!r}.")
        if first is None:
            return None
        names = typed_files.class_names(self.path)
        return dataclasses.replace(tables[first], skips=self._skips, class_names=names)

    def _of_sheet(self, rows: Rows, is_header: Test) -> Table | None:
        rows = [(n, trimmed(cells)) for n, cells in rows]
        top = [cells for _, cells in rows[: 1 if self.has_names else delimited.LINES_ABOVE_HEADER]]
        if not (headers := list(filter(is_header, top))):
            return None
        header = max(headers, key=lambda cells: len({*cells} - {""}))  # A title has fewer names.
        body = [row for row in rows[top.index(header) + 1 :] if row[1] != header]
        nameless = [""] * (max((len(cells) for _, cells in body), default=0) - len(header))
        return Table.of(self.path, "", header + nameless, body)

    def without_header(self, min_columns: int) -> Table:
        if self._is_text:
            separator, rows = delimited.bare_rows(self.path, self._text, min_columns)
        else:
            separator, rows = "", self.all_rows(bool)
        table = delimited.numbered(self.path, separator, rows, min_columns, self._skips)
        return dataclasses.replace(table, skips=self._skips)

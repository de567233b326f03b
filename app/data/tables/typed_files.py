"""Reading typed tables (JSON, Parquet and workbooks) as text cells, like delimited files."""

import bisect
import datetime
import decimal
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import python_calamine as calamine
from pyarrow import parquet

from hornwork.core.errors import UserError
from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.tables import hugging_face, json_tables
from hornwork.data.tables.table import Nested, Rows, Typed, plain
from hornwork.data.text import text_files

JSON = (".jsonl", ".ndjson", ".json")
FORMATS = {
    **dict.fromkeys(JSON, "JSON"),
    ".parquet": "Parquet",
    **dict.fromkeys([".xlsx", ".xlsm"], "an Excel workbook"),
}
ENDINGS = tuple(FORMATS)
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
# This many leading columns of a sheet keep their positions, even if some are empty.
_NUMBERED_COLUMNS = 128


def is_typed(path: Path) -> bool:
    return text_files.ending(path) in ENDINGS + _OTHER_WORKBOOKS


def sheets(path: Path, encoding: str, skips: bool | None) -> dict[str, Rows]:
    """Return the nonblank rows by sheet name. JSON and Parquet are sheet "", with header row 0."""
    if (ending := text_files.ending(path)) in JSON:
        return {"": _json_rows(path, encoding, skips)}
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if ending in _OTHER_WORKBOOKS:
        raise UserError(f"{path} is in an unsupported workbook format. Save it as .xlsx or .csv.")
    try:
        by_sheet = {"": _parquet_rows(path)} if ending == ".parquet" else _workbook(path)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Calamine and Arrow raise errors of many classes.
        raise UserError(f"Cannot read {path} as a {ending} file: {error}") from None
    return {name: [x for x in rows if any(x[1])] for name, rows in by_sheet.items()}


def class_names(path: Path) -> dict[str, list[str]]:
    """Return the class names that a Hugging Face data set declares, by `plain` column name."""
    is_parquet = text_files.ending(path) == ".parquet"
    names = hugging_face.in_parquet(parquet.read_schema(path).metadata) if is_parquet else {}
    return {plain(column): x for column, x in (names or hugging_face.beside(path)).items()}


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (int, float, decimal.Decimal)):
        return Typed(value)
    if isinstance(value, datetime.timedelta):
        return Typed(value.total_seconds())
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, list | dict):
        return Nested(json.dumps(value, ensure_ascii=False, default=lambda _: "…"))
    return Nested("…")


def _int_if_whole(value: Any) -> Any:
    """Convert a whole float to int, since id columns with missing values are stored as floats."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _parquet_rows(path: Path) -> Rows:
    table = parquet.read_table(path)
    names = [x for x in table.column_names if not x.startswith("__index_level_")]  # From pandas.
    columns = (_parquet_cells(table[name]) for name in names)
    return list(enumerate([names, *map(list, zip(*columns, strict=True))]))


def _parquet_cells(column: pa.ChunkedArray) -> list[str]:
    kind = column.type
    if getattr(kind, "unit", "") == "ns":  # Python's times end at microseconds.
        coarser = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
        coarser = pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else coarser
        column = column.cast(coarser, safe=False)
    return [_cell(_int_if_whole(x)) for x in column.to_pylist()]


def _workbook(path: Path) -> dict[str, Rows]:
    with calamine.CalamineWorkbook.from_path(path) as book:
        return {
            x.name: _sheet_rows(book.get_sheet_by_name(x.name, load_merged_cells=True))
            for x in book.sheets_metadata
            if x.visible == calamine.SheetVisibleEnum.Visible
            and x.typ == calamine.SheetTypeEnum.WorkSheet
        }


def _sheet_cell(value: Any) -> str:
    if type(value) is datetime.date:  # A workbook's dates all have times.
        value = datetime.datetime.combine(value, datetime.time())
    return value.value if isinstance(value, calamine.CellError) else _cell(_int_if_whole(value))


def _sheet_rows(sheet: calamine.CalamineSheet) -> Rows:
    """Return the rows without far-right empty columns, lest one stray cell widen every row."""
    rows, (_, first_column) = {}, sheet.start or (0, 0)
    values: Iterable[Sequence[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, row in enumerate(values):
        if cells := {n: _sheet_cell(x) for n, x in enumerate(row, first_column) if x != ""}:
            rows[index] = cells
    columns = sorted({n for cells in rows.values() for n in cells}.union(range(_NUMBERED_COLUMNS)))
    for (top, left), (bottom, right) in sorted(sheet.merged_cell_ranges or ()):
        is_title = right > left and len(rows.get(top, ())) == 1
        if not is_title and (cell := rows.get(top, {}).get(left)):
            spanned = columns[bisect.bisect_left(columns, left) : bisect.bisect(columns, right)]
            for index in rows.keys() & range(top, bottom + 1):
                rows[index].update(dict.fromkeys(spanned, cell))
    return [
        (index + 1, [cells.get(n, "") for n in columns[: bisect.bisect(columns, max(cells))]])
        for index, cells in rows.items()
    ]


def _json_rows(path: Path, encoding: str, skips: bool | None) -> Rows:
    records, problems, names = [], [], dict[str, str]()
    for number, record in json_tables.records(path, encoding):
        if not isinstance(record, dict):
            problems.append(
                f"{path}, line {number}: not a JSON object. Give one on each line, or one array."
            )
            continue
        cells = {name: _cell(value) for name, value in record.items()}
        if broken := [
            x for x, cell in cells.items() if cell.encode(errors="ignore").decode() != cell
        ]:
            problems.append(f"{path}, line {number}: {broken[0]!r} holds an unpaired surrogate.")
            continue
        # Variant spellings of a key share a column, unless one record has both.
        keys = [plain(name) for name in cells]
        keys = keys if len(set(keys)) == len(keys) else list(cells)
        names |= {key: name for key, name in zip(keys, cells, strict=True) if key not in names}
        records.append((number, dict(zip(keys, cells.values(), strict=True))))
    handle_bad_rows(problems, skips)
    rows = [(number, [cells.get(key, "") for key in names]) for number, cells in records]
    return [(0, list(names.values())), *rows]

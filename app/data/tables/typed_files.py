"""Reading typed tables (JSON, Parquet and workbooks) as text cells, like delimited files."""

import bisect
import datetime
import decimal
import json
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pyarrow import parquet

from hornwork.core.errors import UserError
from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.tables import hugging_face
from hornwork.data.tables.table import Nested, Rows, Typed, plain
from hornwork.data.text import text_files

JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm")
ENDINGS = (*JSON, ".parquet", *WORKBOOKS)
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
    except Exception as error:  # Zip, XML and Arrow raise errors of many classes.
        raise UserError(f"Cannot read {path} as a {ending} file: {error}") from None
    return {name: [x for x in rows if any(x[1])] for name, rows in by_sheet.items()}


def class_names(path: Path) -> dict[str, list[str]]:
    """Return the class names that a Hugging Face data set declares, by `plain` column name."""
    is_parquet = text_files.ending(path) == ".parquet"
    names = hugging_face.in_parquet(parquet.read_schema(path).metadata) if is_parquet else {}
    return {plain(column): x for column, x in (names or hugging_face.beside(path)).items()}


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | decimal.Decimal):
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
    columns = ([_cell(_int_if_whole(x)) for x in table[name].to_pylist()] for name in names)
    return list(enumerate([names, *map(list, zip(*columns, strict=True))]))


def _workbook(path: Path) -> dict[str, Rows]:
    import openpyxl

    by_sheet = {}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # About styles.
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # Some writers store wrong dimensions.
                by_sheet[sheet.title] = _sheet_rows(sheet.iter_rows(values_only=True))
    return by_sheet


def _sheet_rows(values: Iterable[Sequence[Any]]) -> Rows:
    """Return the rows without far-right empty columns, lest one stray cell widen every row."""
    rows = []
    for number, row in enumerate(values, 1):
        if cells := {n: _cell(_int_if_whole(x)) for n, x in enumerate(row) if x is not None}:
            rows.append((number, cells))
    columns = sorted({n for _, cells in rows for n in cells}.union(range(_NUMBERED_COLUMNS)))
    return [
        (number, [cells.get(n, "") for n in columns[: bisect.bisect(columns, max(cells))]])
        for number, cells in rows
    ]


def _json_rows(path: Path, encoding: str, skips: bool | None) -> Rows:
    records, problems, names = [], [], dict[str, str]()
    for number, record in _json_records(path, encoding):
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


def _json_records(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    """Yield (line number or array position, record). A line of invalid JSON yields None."""
    text = text_files.read_text(path, encoding)
    if text.lstrip().startswith("["):
        try:
            yield from enumerate(json.loads(text), 1)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not a JSON array: {error}.") from None
        return
    for number, line in enumerate(text.split("\n"), 1):
        try:
            yield from [(number, json.loads(line))] if line.strip() else []
        except (ValueError, RecursionError):
            yield number, None

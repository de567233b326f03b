"""The CSV files of `predict --output` and `evaluate --output`."""

import csv
import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hornwork.core import atomic
from hornwork.core.errors import UserError

_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-][\d.,]*\d(e[+-]?\d+)?%?", re.IGNORECASE)

Cells = Sequence[tuple[str, Any]]


def write_predictions(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Write each input's own columns, then its prediction."""
    _write(path, map(_prediction_cells, records))


def write_examples(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the rows of an `Evaluation`, highest loss first."""
    ordered = sorted(rows, key=lambda x: -math.inf if math.isnan(x["loss"]) else -x["loss"])
    _write(path, ([*row.items(), *_own_cells(row, row)] for row in ordered))


def _prediction_cells(record: Mapping[str, Any]) -> Cells:
    results = {name: x for name, x in record.items() if name not in ("input", "line")}
    if classes := results.pop("classes", None):
        best = {"prediction": classes[0]["class"], "probability": classes[0]["probability"]}
        results = {**best, **results}
    source = [(name, record[name]) for name in ("input", "line") if name in record]
    return [*(_own_cells(record, results) or source), *results.items()]


def _own_cells(record: Mapping[str, Any], taken: Collection[str]) -> Cells:
    """Return a `Record`'s cells, and rename a column that is called like one of the results."""
    return [(f"input_{x}" if x in taken else x, cell) for x, cell in getattr(record, "cells", ())]


def _write(path: Path, rows: Iterable[Cells]) -> None:
    # The byte-order mark tells Excel that the file is UTF-8.
    with atomic.replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer, header = csv.writer(file), None
        for cells in rows:
            names = [name for name, _ in cells]
            if header is None:
                writer.writerow(map(_as_cell, header := names))
            elif names != header:
                if len(set(names)) < len(names) or sorted(names) != sorted(header):
                    raise UserError(
                        "The inputs have different columns, so they cannot share a CSV file. "
                        "Predict for each on its own."
                    )
                cells = sorted(cells, key=lambda x: header.index(x[0]))
            writer.writerow(_as_cell(value) for _, value in cells)


def _as_cell(value: Any) -> Any:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _FORMULA_START.match(value):
        return value if _SIGNED_NUMBER.fullmatch(value) else f"'{value}"
    return value

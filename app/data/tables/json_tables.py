"""Finding the records of a JSON table: JSON Lines, pandas' orients and Label Studio's export."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hornwork.core.errors import UserError
from hornwork.data.text import text_files


def records(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    """Yield (line number or position, record). A line of invalid JSON yields None."""
    text = text_files.read_text(path, encoding)
    is_array = text.lstrip().startswith("[")
    try:
        if is_array or text_files.ending(path) == ".json":
            yield from enumerate(map(_flattened, _in_document(json.loads(text))), 1)
            return
    except (ValueError, RecursionError) as error:
        if is_array:
            raise UserError(f"{path} is not a JSON array: {error}.") from None
    for number, line in enumerate(text.split("\n"), 1):
        record = None
        with contextlib.suppress(ValueError, RecursionError):
            record = _flattened(json.loads(line))
        if line.strip():
            yield number, record


def _all(values: Iterable[Any], kind: type) -> bool:
    return all(isinstance(x, kind) for x in values)


def _in_document(document: Any) -> list:
    if isinstance(document, list):  # The orients "values" and "records".
        is_bare = _all(document, list)
        return [{str(n): x for n, x in enumerate(y, 1)} for y in document] if is_bare else document
    if not isinstance(document, dict) or not document:
        return [document]
    data, values = document.get("data"), list(document.values())
    if isinstance(data, list) and _all(data, dict):  # The orient "table" adds the row numbers.
        numbers = "index" if "schema" in document else None
        return [{name: x for name, x in row.items() if name != numbers} for row in data]
    if isinstance(data, list) and _all([document.get("columns"), *data], list):  # "split".
        names = list(map(str, document["columns"]))
        return [dict(zip(names, x, strict=True)) if len(x) == len(names) else None for x in data]
    if _all(values, list) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return _in_nested_objects(document) if _all(values, dict) else [document]


def _in_nested_objects(document: dict[str, dict]) -> list[dict]:
    """Read the orients "columns" and "index". The rows' keys are the numbers, or the longer set."""
    outer, inner = list(document), list(dict.fromkeys(itertools.chain(*document.values())))
    ranks = [(all(map(str.isdecimal, keys)), len(keys)) for keys in (outer, inner)]
    if ranks[0] <= ranks[1]:
        document = {row: {name: x.get(row) for name, x in document.items()} for row in inner}
    is_numbered = max(ranks)[0]
    return [row if is_numbered else {"index": key, **row} for key, row in document.items()]


def _flattened(record: Any) -> Any:
    """Give a Label Studio task a column for each field of its data and each labeling control."""
    match record:
        case {"data": dict(data), "annotations": list(annotations)} if _all(annotations, dict):
            controls: dict[str, list] = {}
            for annotation in annotations:
                results = [] if annotation.get("was_cancelled") else annotation.get("result")
                for result in results if isinstance(results, list) and _all(results, dict) else ():
                    controls.setdefault(str(result.get("from_name")), []).append(result)
            return {"label": annotations, "annotations": annotations, **data, **controls}
    return record

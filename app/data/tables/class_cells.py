"""Reading a cell as a class name, though labeling tools wrap the name in lists and objects."""

import ast
import contextlib
import json
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

# Label Studio nests a class as annotations, result, value and choices.
_KEYS = ("annotations", "result", "value", "choices", "taxonomy", "rating", "label", "name")
_REGION_KEYS = {"start", "x", "points", "bbox"}
_STRUCTURE = re.compile(r"""[\[{(]\s*(["'\[{]|[\]}]$)|\[[-\d\s.,]+\]$""")
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s+(?=['"]))?""")


def class_of(cell: str, is_nested: bool, declared: Sequence[str]) -> str:
    """Return the class, or "" for no label. `declared` has the names of a Hugging Face ClassLabel.

    Raises:
        ValueError: with the cause, if the cell does not hold one class.
    """
    names = _names(_decoded(cell)) if is_nested or _STRUCTURE.match(cell) else [cell]
    if names[1:]:
        raise ValueError(f"holds {len(names)} classes, and an example takes one")
    name = names[0] if names else ""
    if declared and (number := re.fullmatch(r"(-?\d+)(\.0)?", name)):
        if -1 <= int(number[1]) < len(declared):
            name = [*declared, ""][int(number[1])]
        elif name not in declared:
            raise ValueError(f"is not one of the {len(declared)} classes that the data set names")
    return unicodedata.normalize("NFC", name)


def _decoded(cell: str) -> Any:
    """Parse JSON, or a list as Python or NumPy prints it. NumPy writes no commas."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(cell)
    if re.fullmatch(r"\[[-\d\s.]+\]", cell):
        return cell[1:-1].split()
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        with_commas = _QUOTED.sub(lambda x: x[1] + ("," if x[2] else ""), cell)
        with warnings.catch_warnings(action="ignore"):  # About unknown escapes.
            return ast.literal_eval(with_commas)
    return ...


def _names(value: Any) -> list[str]:
    if value is None or value == {}:
        return []
    if isinstance(value, str | int | float):
        return [str(value).lower() if isinstance(value, bool) else str(value).strip()]
    if isinstance(value, list | tuple | set):
        names = [name for item in value for name in _names(item)]
        # Several annotators may agree.
        return sorted(set(names)) if all(isinstance(x, dict) for x in value) else names
    if isinstance(value, dict) and _REGION_KEYS.isdisjoint(value):
        if value.get("was_cancelled"):
            return []
        if key := next((x for x in _KEYS if x in value), None):
            return _names(value[key])
    raise ValueError("is a structure, and not a class name")

"""Dataclass fields that carry their help text and limits."""

import dataclasses
import math
import numbers
import operator
import os
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}
_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a finite number"),
    str: (str | os.PathLike, "one line of text"),
}

# Values of `also_for`: the commands in which a flag may differ from the run's stored value.
RESUME = ("resume",)
PREDICT = ("predict", *RESUME)
LATER = ("evaluate", *PREDICT)


# The side of a square, or a height and a width.
Size: TypeAlias = int | tuple[int, int]


def sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


class FlagError(ValueError):
    """A flag that is unknown or has a bad value."""


def flag(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    also_for: Sequence[str] = (),
    is_path: bool | Callable[[str], bool] = False,
    found_by: Callable[[Any], Any] | None = None,
    **bounds: float,
) -> Any:
    """Return a dataclass field that is also a command-line flag.

    Args:
        default: the default value. The field's type is bool, int, float, str or a tuple of one.
        help: a sentence for `--help`.
        choices: the allowed values.
        also_for: which of "resume", "evaluate", "predict" and "export" may override a run's value.
        is_path: whether the value is a path, which a run stores as an absolute path. A function
            decides this for each value.
        found_by: computes the value from the task if the flag is 0 or empty. The run stores it.
        **bounds: any of `at_least`, `above`, `at_most` and `below`.
    """
    rules = {"choices": choices, "also_for": also_for, "is_path": is_path, "bounds": bounds}
    metadata = {"help": help, "found_by": found_by, **rules}
    return dataclasses.field(default=default, metadata=metadata)


def with_default(cls: type, name: str, default: Any) -> Any:
    """Return the flag `name` of `cls` with another default, for use in a subclass."""
    (field,) = (x for x in dataclasses.fields(cls) if x.name == name)
    return dataclasses.field(default=default, metadata=field.metadata)


def item_type(field: dataclasses.Field) -> type | None:
    """Return T for a field of type tuple[T, ...], and otherwise None."""
    return typing.get_args(field.type)[0] if typing.get_origin(field.type) is tuple else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags:
    """A dataclass of `flag` fields, checked alike on the command line and in Python."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, item = getattr(self, field.name), item_type(field)
            if field.type == Size:
                value = _checked_size(field, value)
            elif item is None:
                value = _checked(field, typing.cast(type, field.type), value)
            elif isinstance(value, tuple | list):
                value = tuple(_checked(field, item, x) for x in value)
            else:
                raise FlagError(f"--{field.name} must be a list, not {value!r}.")
            object.__setattr__(self, field.name, value)


def _checked(field: dataclasses.Field, kind: type, value: Any) -> Any:
    accepted, expected = _KINDS[kind]
    choices, bounds = field.metadata["choices"], field.metadata["bounds"]
    valid = (
        isinstance(value, accepted)
        and (kind is bool or not isinstance(value, bool))
        and (_is_one_line(str(value)) if kind is str else math.isfinite(value))
        and (not choices or value in choices)
        and all(_BOUNDS[name](value, bound) for name, bound in bounds.items())
    )
    if valid:
        return kind(value)
    if choices:
        expected = "one of " + ", ".join(filter(None, choices))
    limits = " and ".join(f"{name.replace('_', ' ')} {bound:g}" for name, bound in bounds.items())
    raise FlagError(f"--{field.name} must be {expected}{limits and ', '}{limits}, not {value!r}.")


def _checked_size(field: dataclasses.Field, value: Any) -> Size:
    sizes = value if isinstance(value, tuple | list) else [value]
    if len(sizes) not in (1, 2):
        raise FlagError(f"--{field.name} must be one size, or a height and a width, not {value!r}.")
    height, width = (_checked(field, int, x) for x in (sizes[0], sizes[-1]))
    return height if height == width else (height, width)


def _is_one_line(text: str) -> bool:
    return "".join(text.splitlines()) == text


def values_of(flags: Flags) -> dict[str, Any]:
    return dataclasses.asdict(flags)


def paths_of(flags: Flags) -> dict[str, str]:
    """Return the values that name a file or folder, by flag name."""
    paths = {}
    for field in dataclasses.fields(flags):
        value, is_path = getattr(flags, field.name), field.metadata.get("is_path")
        if value and (is_path(value) if callable(is_path) else is_path):
            paths[field.name] = value
    return paths


def fields_of(*classes: type[Flags], command: str | None = None) -> list[dataclasses.Field]:
    """Return the fields of `classes`, or only those that `command` may override."""
    fields = [field for cls in classes for field in dataclasses.fields(cls)]
    return [field for field in fields if command in (None, *field.metadata["also_for"])]


def pick(cls: type[Flags], values: dict[str, Any]) -> dict[str, Any]:
    """Return the items of `values` that are fields of `cls`."""
    return {field.name: values[field.name] for field in fields_of(cls) if field.name in values}


def fixed_values(flags: Flags, cls: type[Flags]) -> dict[str, Any]:
    """Return the values of the fields of `cls` that must not change when a run resumes."""
    changeable = {field.name for field in fields_of(cls, command="resume")}
    return {name: x for name, x in pick(cls, values_of(flags)).items() if name not in changeable}


def changes(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> str:
    """Describe how `new` differs from `old`. Return an empty string if nothing changed."""
    changed = [name for name in old if old[name] != new[name]]
    return "; ".join(f"{prefix}{name} was {old[name]!r} and is {new[name]!r}" for name in changed)

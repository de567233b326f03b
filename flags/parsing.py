"""Parses arguments with a private absl `FlagValues`, so that no global flag is defined."""

import difflib
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import Field
from typing import Any

from absl import flags

from hornwork.flags.fields import FlagError, Size, item_type
from hornwork.flags.files import as_text

_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    Size: flags.DEFINE_string,
}


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""


def parse(
    arguments: Sequence[str], fields: Sequence[Field], *, known_only: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """Return the given flags' values (the last one wins) and the positional arguments."""
    values = flags.FlagValues()
    for field in fields:
        define = flags.DEFINE_list if item_type(field) else _DEFINERS[field.type]
        define(field.name, None, field.metadata["help"], flag_values=values)
    try:
        positional = values(["hornwork", *arguments], known_only=known_only)[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(error.flagname, (field.name for field in fields), "--")
        if not error.flagname[:1].isalpha():
            hint = " Put -- before the inputs if one starts with a dash."
        raise FlagError(f"Unknown flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise FlagError(f"Bad {error}" if str(error).startswith("flag") else str(error)) from None
    given = [field for field in fields if values[field.name].present]
    return {field.name: _converted(field, values[field.name].value) for field in given}, positional


def _converted(field: Field, value: Any) -> Any:
    item = item_type(field)
    if field.type == Size:
        item, value = int, re.split("[,xX×]", value)
    try:
        return value if item is None else tuple(map(item, value))
    except ValueError:
        message = f"--{field.name} must be comma-separated numbers, not {','.join(value)!r}."
        raise FlagError(message) from None


def reject_positional(words: Sequence[str]) -> None:
    """Raise on positional arguments, since absl reads `--flip false` as true plus an argument."""
    if words:
        raise FlagError(f"Unexpected argument {words[0]!r}. Write flags as --name=value.")


def describe(fields: Iterable[Field]) -> str:
    """Return the help text of `fields`."""
    lines = []
    for field in fields:
        choices = "|".join(filter(None, field.metadata["choices"]))
        text = field.metadata["help"] + (f" [{choices}]" if choices else "")
        lines.append(f"  --{field.name}={as_text(field.default)}")
        lines += textwrap.wrap(text, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)

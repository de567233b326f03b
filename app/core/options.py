"""Validation of keyword arguments in the Python API. The parser does this for the command."""

import dataclasses
from typing import Any

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion


def refuse_unknown(flags: dict[str, Any], fields: list[dataclasses.Field], command: str) -> None:
    names = [field.name for field in fields]
    if unknown := [name for name in flags if name not in names]:
        raise UserError(f"{command} has no option {unknown[0]!r}.{suggestion(unknown[0], names)}")

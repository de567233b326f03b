"""The check of a notebook's keyword arguments, which the parser does for the command."""

import dataclasses
from typing import Any

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion


def refuse_unknown(flags: dict[str, Any], fields: list[dataclasses.Field], command: str) -> None:
    known = [field.name for field in fields]
    if unknown := [name for name in flags if name not in known]:
        raise UserError(f"{command} has no option {unknown[0]!r}.{suggestion(unknown[0], known)}")

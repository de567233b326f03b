"""The checks of a notebook's options, which the parser does for the command."""

import dataclasses
from typing import Any

from hornwork.errors import UserError
from hornwork.flags.parsing import suggestion
from hornwork.runs import Run
from hornwork.tasks.base import Facts, Task


def refuse_unknown(flags: dict[str, Any], fields: list[dataclasses.Field], command: str) -> None:
    known = [field.name for field in fields]
    for name in flags:
        if name not in known:
            raise UserError(f"{command} has no option {name!r}.{suggestion(name, known)}")


def read_run(run: Run, named: str | type[Task]) -> tuple[Task, Facts]:
    run.find_task(named)
    task, _, facts = run.read()
    return task, facts

"""A tree over the classes, from a table of children and parents."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from hornwork.core.errors import UserError
from hornwork.data.tables.table_files import check_spelling, read_table
from hornwork.flags.parsing import suggestion


class Parents(TypedDict):
    names: list[str]  # The classes, followed by their ancestors that are not classes.
    parents: list[int]  # The index of each name's parent, or −1 for a root.


def read_hierarchy(path: Path, class_names: Sequence[str]) -> Parents:
    parent_of: dict[str, str] = {}
    for line, (child, parent) in read_table(path, ("child", "parent")):
        if not child:
            raise UserError(f"{path}, line {line}: the child is missing.")
        if parent_of.setdefault(child, parent) != parent:
            raise UserError(
                f"{path}, line {line}: {child!r} has two parents, {parent_of[child]!r} and "
                f"{parent!r}. The columns are child,parent."
            )
    nodes = {*parent_of, *parent_of.values()} - {""}
    check_spelling(path, nodes)
    ancestors: set[str] = set()
    for name in class_names:
        if name not in nodes:
            raise UserError(
                f"The class {name!r} is not in {path}. Add a row, with no parent for a root."
                f"{suggestion(name, nodes)}"
            )
        lineage = [name]
        while parent := parent_of.get(lineage[-1], ""):
            if parent in lineage:
                raise UserError(f"{path} has a cycle: {' → '.join([*lineage, parent])}.")
            lineage.append(parent)
        ancestors.update(lineage)
    names = [*class_names, *sorted(ancestors - set(class_names))]
    ids = {"": -1, **{name: index for index, name in enumerate(names)}}
    return {"names": names, "parents": [ids[parent_of.get(name, "")] for name in names]}

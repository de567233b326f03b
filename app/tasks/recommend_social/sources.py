"""What is known of users and items besides the ratings: who trusts whom, and their features."""

from pathlib import Path

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data.tables import table_files
from hornwork.data.tables.columns import Columns
from hornwork.data.tables.interactions import read_ids
from hornwork.data.tables.numbers import read_all_numbers
from hornwork.data.tables.table import Table, plain
from hornwork.tasks.options.rows import TableTask
from hornwork.tasks.shared.tables import choose_features, other_columns


def refuse_other_header(table: Table, is_strange: bool) -> None:
    """A table is read by position if it lacks the header, so another header would pass for data."""
    if is_strange and table.lines[0] == 1:
        problem = "Both ids are unknown, so this may be a header."
        raise table.error(0, f"{problem} Start the file with {','.join(table.header)}.")


def read_trust(path: Path, encoding: str, decimal: str, raters: set[str]) -> tuple[np.ndarray, ...]:
    """The trusters, the trustees and the weights, which are 1 if the file has none."""
    names = ("truster", "trustee", "weight")
    table = table_files.read_whole(path, dict(zip(names, names, strict=True)), encoding, in_order=2)
    trusters, trustees = read_ids(table, "truster"), read_ids(table, "trustee")
    if len(table) > 1:
        others = {*raters, *trusters[1:], *trustees[1:]}
        refuse_other_header(table, others.isdisjoint([trusters[0], trustees[0]]))
    weights = np.ones(len(table))
    if "weight" in map(plain, table.header):
        weights = read_all_numbers(table, "weight", decimal)
    elif len(table.header) > 2:
        logger.info(f"{path} has no column named weight, so all its links count alike.")
    table.refuse(weights < 0, lambda _: "The weight is negative. Distrust is not supported.")
    if not (linked := raters & {*trusters, *trustees}):
        raise UserError(f"No user of {path} has any rating. Their ids must be spelled alike.")
    logger.info(
        f"Read {len(weights):,} links, which {len(linked):,} of {len(raters):,} raters have."
    )
    return trusters, trustees, weights


def read_features(
    task: TableTask, sources: dict[str, tuple[str, str]]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """From the file and the id column of "user" and "item", their ids and their vectors."""
    found, sides = {}, {}
    for kind, (path, column) in sources.items():
        # A column that the ratings name by its number has the plain name here.
        flag_name, key = ("", kind) if column.isdecimal() else (f"--{kind}_column", column)
        table = table_files.read_whole(Path(path), {flag_name: key}, task.encoding, uses_all=True)
        found[kind] = table, read_ids(table, key), other_columns(table, key)
    used, categories = choose_features(task, [x for *_, names in found.values() for x in names])
    for kind, (table, ids, names) in found.items():
        repeats = np.delete(np.arange(len(ids)), np.unique(ids, return_index=True)[1])
        if len(repeats):
            raise table.error(repeats[0], f"{ids[repeats[0]]!r} has an earlier row too.")
        columns = Columns.learn(table, [x for x in names if x in used], categories, task.decimal)
        if not columns.sources:
            raise UserError(f"{table.path} has no column to learn from.")
        sides[kind] = ids, columns.encode(**columns.read(table, task.decimal)).numpy()
    return sides

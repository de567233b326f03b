"""Reading side information: the trust graph, and user and item features."""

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


def refuse_other_header(table: Table, has_unknown_ids: bool) -> None:
    """Refuse a first row that may be an unrecognized header, which would be read as data."""
    if has_unknown_ids and table.lines[0] == 1:
        problem = "Both ids are unknown, so this may be a header."
        raise table.error(0, f"{problem} Start the file with {','.join(table.header)}.")


def read_trust(path: Path, encoding: str, decimal: str, raters: set[str]) -> tuple[np.ndarray, ...]:
    """Return the trusters, the trustees and the weights, which are 1 if the file has none."""
    names = ("truster", "trustee", "weight")
    table = table_files.read_full_table(
        path, dict(zip(names, names, strict=True)), encoding, in_order=2
    )
    trusters, trustees = read_ids(table, "truster"), read_ids(table, "trustee")
    if len(table) > 1:
        others = {*raters, *trusters[1:], *trustees[1:]}
        refuse_other_header(table, others.isdisjoint([trusters[0], trustees[0]]))
    weights = np.ones(len(table))
    if "weight" in map(plain, table.header):
        weights = read_all_numbers(table, "weight", decimal)
    elif len(table.header) > 2:
        logger.info(f"{path} has no column named weight, so all links have weight 1.")
    table.refuse(weights < 0, lambda _: "The weight is negative. Distrust is not supported.")
    if not (linked := raters & {*trusters, *trustees}):
        raise UserError(f"No user of {path} has any rating. Use the same ids in both files.")
    logger.info(f"Read {len(weights):,} links, covering {len(linked):,} of {len(raters):,} raters.")
    return trusters, trustees, weights


def read_features(
    task: TableTask, sources: dict[str, tuple[str, str]]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return (ids, feature vectors) for each of "user" and "item", from its (file, id column)."""
    tables, features = {}, {}
    for kind, (path, column) in sources.items():
        # If the ratings name the id column by number, it is named "user" or "item" here.
        flag_name, key = ("", kind) if column.isdecimal() else (f"--{kind}_column", column)
        table = table_files.read_full_table(
            Path(path), {flag_name: key}, task.encoding, uses_all=True
        )
        tables[kind] = table, read_ids(table, key), other_columns(table, key)
    used, categories = choose_features(task, [x for *_, names in tables.values() for x in names])
    for kind, (table, ids, names) in tables.items():
        repeats = np.delete(np.arange(len(ids)), np.unique(ids, return_index=True)[1])
        if len(repeats):
            raise table.error(repeats[0], f"{ids[repeats[0]]!r} already has a row.")
        columns = Columns.learn(table, [x for x in names if x in used], categories, task.decimal)
        if not columns.sources:
            raise UserError(f"{table.path} has no usable feature column.")
        features[kind] = ids, columns.encode(**columns.read(table, task.decimal)).numpy()
    return features

"""Tables of users and items."""

import re

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data.tables import table_files
from hornwork.data.tables.table import Table

FILE_NAMES = ("ratings", "events", "interactions")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+")


def read_ids(table: Table, name: str) -> np.ndarray:
    """Return a column of ids, which stay text and are compared exactly."""
    ids = table.filled_column(name)
    table.refuse(
        [bool(_ROUNDED_ID.fullmatch(x)) for x in ids],
        lambda row: f"A spreadsheet has rounded the id {ids[row]}. Save ids as text.",
    )
    try:
        table_files.check_spelling(table.path, set(ids))
    except UserError as error:  # Some systems' ids do differ in case alone.
        logger.warning(f"{error} Until then, they count as two ids.")
    return ids

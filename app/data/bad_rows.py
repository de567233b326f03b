"""Handling of rows that cannot be read."""

from collections.abc import Sequence

from hornwork.core.console import logger
from hornwork.core.errors import UserError


def handle_bad_rows(problems: Sequence[str], skips: bool | None) -> None:
    """Raise the first of `problems`, each of which names its row, or log that they are skipped.

    `skips` is --skip_bad_rows, or None where that flag does not apply.
    """
    if problems and not skips:
        hint = "" if skips is None else " --skip_bad_rows skips such rows."
        raise UserError(problems[0] + hint)
    if problems:
        logger.info(f"Skipped {len(problems):,} bad row(s). The first: {problems[0]}")

"""Class names, and their ids."""

from collections.abc import Iterable, Sequence

import numpy as np

from hornwork.core.console import listed, logger
from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion


def class_names(labels: Iterable[str], data: str) -> list[str]:
    names = sorted(set(labels))
    if len(names) < 2:
        raise UserError(f"{data} has one class to train on, {names[0]!r}; it needs two.")
    return names


def announce(names: Sequence[str], counts: Iterable[int], unit: str = "examples") -> None:
    """Log the classes, with each one's count in the training split."""
    counted = [f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)]
    logger.info(f"Found {len(names):,} classes, with their training {unit}: {listed(counted, 20)}.")


def class_ids(labels: Sequence[str], names: Sequence[str]) -> np.ndarray:
    ids = {name: n for n, name in enumerate(names)}
    if unknown := set(labels) - set(ids):
        hint = suggestion(min(unknown), names)
        raise UserError(f"The class {min(unknown)!r} is in validation but not in training.{hint}")
    return np.array([ids[label] for label in labels], "int32")

"""Which examples train and which validate. Every task finds the parts of its data here."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute

TRAIN = ("train", "training")
VALIDATION = ("val", "valid", "validation")
DEV, TEST = ("dev",), ("test",)
PARTS = {
    **dict.fromkeys(TRAIN, "train"),
    **dict.fromkeys(VALIDATION + DEV, "val"),
    **dict.fromkeys((*TEST, "testing"), "test"),
}

Part = TypeVar("Part")


class Splits(NamedTuple, Generic[Part]):
    training: Part | None
    validation: Part | None


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def part_of(path: str) -> str:
    """ "train", "val" or "test", by the first folder of a relative path that says so; or empty."""
    return next(filter(None, map(PARTS.get, words_of(path.rpartition("/")[0]))), "")


def find(
    named: Callable[[Collection[str]], Part | None],
    whole: Part | None = None,
    or_else: Sequence[Collection[str]] = (),
) -> Splits[Part]:
    """`named(words)` gives the file or folder that one of the words names, if there is one.

    Data with no named part trains as a `whole`. Without a validation part, the first of `or_else`
    validates. Only layouts whose corpora ship no other part give any, so that elsewhere a test set
    stays unseen.
    """
    validation = next(filter(None, map(named, [VALIDATION, *or_else])), None)
    return Splits(named(TRAIN) or (None if validation else whole), validation)


def hold_out(labels: np.ndarray, share: float, fewest: int, seed: int) -> np.ndarray:
    """Mark `share` of each class, and at least `fewest`. Each class keeps one to train on."""
    rng = np.random.default_rng(seed)
    held_out = np.zeros(len(labels), bool)
    by_class = np.argsort(labels, kind="stable")
    for rows in np.split(by_class, np.cumsum(np.bincount(labels))[:-1]):
        if len(rows) > fewest:
            count = min(max(round(share * len(rows)), fewest), len(rows) - 1)
            held_out[rng.choice(rows, count, replace=False)] = True
    return held_out


def hold_out_classes(labels: np.ndarray, share: float, fewest: int, seed: int) -> np.ndarray:
    """Mark all examples of `share` of the classes, and of at least two with `fewest` examples.

    Where that would leave fewer than two classes to train on, mark a share of each class.
    """
    sizes = np.bincount(labels)
    large = np.flatnonzero(sizes >= fewest)
    count = min(max(round(share * len(sizes)), 2), len(sizes) - 2, len(large))
    if count < 2:
        return hold_out(labels, share, fewest, seed)
    return np.isin(labels, np.random.default_rng(seed).choice(large, count, replace=False))


def hold_out_share(count: int, share: float, seed: int) -> np.ndarray:
    """Mark `share` of `count` examples that have no classes."""
    if count < 2:
        raise UserError("One example is too few to hold any out. Give a validation part.")
    return hold_out(np.zeros(count, int), share, 1, seed)


class DatasetFormat(NamedTuple):
    """Where the files of examples lie. Each has a `key`, which stays the same if the data moves."""

    find: Callable[[str], Splits]
    files_in: Callable[[Any], Sequence]  # Of one of the parts that `find` gave.


class HeldOut(TypedDict, total=False):
    held_out: list[str]  # The keys of the validation files, if the data has no such split.
    omits_bad_files: bool  # Whether unreadable files are left out, rather than replaced.


def files_to_score(layout: DatasetFormat, data: str, own_data: str, metadata: HeldOut) -> Sequence:
    """Of `data` or else the run's own: the validation part; or what the run held out; or all."""
    data, held_out = absolute(data or own_data), set(metadata.get("held_out", ()))
    training, validation = layout.find(data)
    if validation and not (held_out and data == own_data):
        return layout.files_in(validation)
    files = layout.files_in(training) if training else []
    keys = {file.key for file in files}
    if held_out and held_out <= keys:  # The others were trained on, even if the folder has moved.
        logger.info(
            f"Scoring the {len(held_out):,} examples that the run held out, of {len(keys):,}."
        )
        return [file for file in files if file.key in held_out]
    if data == own_data:
        missing = min(held_out - keys, default="val")
        raise UserError(f"The run's validation data is gone from {data}: {missing}.")
    logger.info(f"Scoring all {len(keys):,} examples.")
    return files

"""Finding the training and validation splits of any task's data, and holding examples out."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute

TRAIN = ("train", "training")
VALIDATION = ("val", "valid", "validation")
DEV, TEST = ("dev",), ("test",)
SPLIT_NAMES = {
    **dict.fromkeys(TRAIN, "train"),
    **dict.fromkeys(VALIDATION + DEV, "val"),
    **dict.fromkeys((*TEST, "testing"), "test"),
}

_ROLES = {
    **SPLIT_NAMES,
    **dict.fromkeys(("query", "gallery", "probe", "holdout", "eval", "evaluation"), "test"),
    "trainval": "train",
}
_ROLE = re.compile(rf"(?<![a-z])(?:public|private)?({'|'.join(_ROLES)})(?:set|data)?(?![a-z])")
_FILLERS = {"set", "data", "dataset", "split", "list", "image", "images", "img", "imgs", "audio"}

Split = TypeVar("Split")


class Splits(NamedTuple, Generic[Split]):
    training: Split | None
    validation: Split | None


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def split_of(path: str) -> str:
    """Return "train", "val" or "test" from the first folder in `path` that names one, or ""."""
    return next(filter(None, map(SPLIT_NAMES.get, words_of(path.rpartition("/")[0]))), "")


def role_of(name: str) -> str:
    """Return the split that a word in `name` suggests, or "". Queries and galleries are "test"."""
    return _ROLES[match[1]] if (match := _ROLE.search(name.lower())) else ""


def roles_among(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each sibling whose name is a split's, and not a class's.

    Such a name says nothing else, as in train2017 and training_set, or shares the rest with another
    split, as seg_train and seg_test do. The classes train_station and test_tube do neither.
    """
    roles = {name: role for name in names if (role := role_of(name))}
    rests = {x: set(words_of(_ROLE.sub(" ", x.lower()))) - _FILLERS for x in roles}
    return {
        name: role
        for name, role in roles.items()
        if not rests[name] or any(rests[x] == rests[name] and roles[x] != role for x in roles)
    }


def find(
    named: Callable[[Collection[str]], Split | None],
    whole: Split | None = None,
    or_else: Sequence[Collection[str]] = (),
) -> Splits[Split]:
    """Find the splits. `named(words)` returns the file or folder that one of the words names.

    If no split is named, `whole` is the training split. Without a validation split, the first match
    of `or_else` validates. Only formats whose corpora ship no other split pass `or_else`, so that
    other test sets stay unseen.
    """
    validation = next(filter(None, map(named, [VALIDATION, *or_else])), None)
    return Splits(named(TRAIN) or (None if validation else whole), validation)


def hold_out(labels: np.ndarray, fraction: float, min_count: int, seed: int) -> np.ndarray:
    """Mark `fraction` of each class, and at least `min_count`, leaving one or more to train on."""
    rng = np.random.default_rng(seed)
    held_out = np.zeros(len(labels), bool)
    by_class = np.argsort(labels, kind="stable")
    for rows in np.split(by_class, np.cumsum(np.bincount(labels))[:-1]):
        if len(rows) > min_count:
            count = min(max(round(fraction * len(rows)), min_count), len(rows) - 1)
            held_out[rng.choice(rows, count, replace=False)] = True
    return held_out


def hold_out_classes(labels: np.ndarray, fraction: float, min_count: int, seed: int) -> np.ndarray:
    """Mark `fraction` of the classes, and at least two, among those with ≥ `min_count` examples.

    If that would leave fewer than two classes to train on, mark a fraction of each class instead.
    """
    sizes = np.bincount(labels)
    large = np.flatnonzero(sizes >= min_count)
    count = min(max(round(fraction * len(sizes)), 2), len(sizes) - 2, len(large))
    if count < 2:
        return hold_out(labels, fraction, min_count, seed)
    return np.isin(labels, np.random.default_rng(seed).choice(large, count, replace=False))


def hold_out_fraction(count: int, fraction: float, seed: int) -> np.ndarray:
    """Mark a random `fraction` of `count` examples, without stratification."""
    if count < 2:
        raise UserError("One example is too few to hold any out. Provide a validation split.")
    return hold_out(np.zeros(count, int), fraction, 1, seed)


def hold_out_latest(times: np.ndarray, fraction: float) -> np.ndarray:
    """Mark about the latest `fraction` of the examples. Equal times stay on one side."""
    if not len(later := np.sort(times[times > times.min()])):
        raise UserError("All rows have the same time, so none is the latest. Check --time_column.")
    return times >= later[-min(max(round(fraction * len(times)), 1), len(later))]


def find_test(data: str) -> list[Path]:
    """Return the files and folders in `data` that may be a test split, files first."""
    root = Path(data)
    found = [x for x in root.glob("[!.~]*") if split_of(f"{x.stem}/") == "test"]
    return sorted(found, key=lambda x: (x.is_dir(), x.name))


class DatasetFormat(NamedTuple):
    """How to find a dataset's splits and files. Each file's `key` survives moving the data."""

    find: Callable[[str], Splits]
    files_in: Callable[[Any], Sequence]  # Lists a split that `find` returned.


class HeldOut(TypedDict, total=False):
    held_out: list[str]  # The keys of the validation files, if the data has no such split.
    omits_bad_files: bool  # Whether unreadable files are left out, rather than replaced.


def list_files(dataset_format: DatasetFormat, found: Splits, held_out: Collection[str]) -> Splits:
    """List both splits. They count as one if a run drew its `held_out` files from both."""
    training, validation = (x and dataset_format.files_in(x) for x in found)
    if held_out and training and validation and set(held_out) - {x.key for x in training}:
        return Splits(sorted([*training, *validation], key=lambda x: x.key), None)
    return Splits(training, validation)


def files_to_score(
    dataset_format: DatasetFormat, data: str, run_data: str, metadata: HeldOut
) -> Sequence:
    """Return the validation split, or else the files that the run held out, or else all files.

    An empty `data` stands for `run_data`.
    """
    data, held_out = absolute(data or run_data), set(metadata.get("held_out", ()))
    found = dataset_format.find(data)
    if found.validation and not (held_out and data == run_data):
        return dataset_format.files_in(found.validation)
    files = list_files(dataset_format, found, held_out).training or []
    keys = {file.key for file in files}
    if held_out and held_out <= keys:  # The others were trained on, even if the folder has moved.
        logger.info(
            f"Scoring the {len(held_out):,} examples that the run held out, of {len(keys):,}."
        )
        return [file for file in files if file.key in held_out]
    if data == run_data:
        missing = min(held_out - keys, default="val")
        raise UserError(f"The run's validation data is gone from {data}: {missing}.")
    logger.info(f"Scoring all {len(keys):,} examples.")
    return files

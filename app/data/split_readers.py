"""Readers of a task's training and validation examples, which hold some out if needed."""

import abc
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, Protocol, TypedDict

import numpy as np

from hornwork.core.console import listed, logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.core.run_directory import Run
from hornwork.data import duplicates, splits
from hornwork.data.tables.table import Table, Unlabeled
from hornwork.data.text import text_files

_IDENTICAL, _GROUPED = "are identical to", "are in the group of"


class _SplitOptions(Protocol):
    @property
    def data(self) -> str: ...

    @property
    def validation_split(self) -> float: ...


@dataclasses.dataclass(frozen=True)
class _SplitReader(abc.ABC):
    options: _SplitOptions

    def training(self, seed: int, stored: Mapping[str, Any] | None = None) -> tuple[Any, Any, Any]:
        """Return the training examples, the validation examples, and the metadata of the split.

        `stored` is the metadata of an earlier run. If its data was the same, its split is kept.
        """
        stored = stored or {}
        training, validation = self._find_splits(stored)
        if training is None:
            raise UserError(f"{self.options.data} has a validation split but no training split.")
        examples, declared = self._divide(self._load(training, stored), stored)
        if not self._count(examples):
            raise UserError(f"{self.options.data} has a validation split but no training split.")
        metadata = self._fingerprint(examples)
        others = None if validation is None else self._load_validation(validation, stored)
        if (others := declared if others is None else others) is not None:
            self._warn_of_overlap(examples, others)
            return examples, others, metadata
        is_same_data = all(stored.get(name) == value for name, value in metadata.items())
        if is_same_data and "held_out" in stored:
            held_out = stored["held_out"]
        else:
            held_out = self._hold_out(examples, seed)
        return *self._split(examples, held_out), {**metadata, "held_out": held_out}

    def _divide(self, examples: Any, stored: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the examples that may train, and those declared to validate or else None."""
        return examples, None

    def _load_validation(self, split: Any, stored: Mapping[str, Any]) -> Any:
        return self._load(split, stored)

    def _warn_of_overlap(self, training: Any, validation: Any) -> None:
        for problem, keys in self._keyings(training, validation).items():
            known, later = set(keys[: -self._count(validation)]), keys[-self._count(validation) :]
            if count := sum(key in known for key in later):
                logger.warning(
                    f"{count:,} of {len(later):,} validation examples {problem} a training "
                    "example, so the scores are optimistic."
                )

    def _grouped(self, examples: Any, choose: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Mark the validation examples, so that copies and groups each stay on one side.

        `choose` gets a mask of each group's first example, and returns which of those to hold out.
        """
        count, keyings = self._count(examples), self._keyings(examples)
        firsts = duplicates.first_copies(*keyings.values() or [range(count)])
        is_first, is_held_out = firsts == np.arange(count), np.zeros(count, bool)
        # Two examples are too few both to train on and to hold out, so their copies must serve.
        if is_first.sum() <= 2 < count and _GROUPED not in keyings:
            logger.warning(
                f"{self.options.data} only repeats one or two examples, so the scores show only "
                "that those are memorized. Add other examples."
            )
            return choose(np.ones(count, bool))
        if not is_first.all():
            kind = "groups" if _GROUPED in keyings else "distinct ones"
            if is_first.sum() < 2:
                raise UserError(
                    f"All examples of {self.options.data} are in one group, so none "
                    "can be held out. Add others, or provide a validation split."
                )
            logger.info(
                f"The {count:,} examples make {is_first.sum():,} {kind}, and each of those stays "
                "on one side of the split."
            )
        is_held_out[is_first] = choose(is_first)
        return is_held_out[firsts]

    def _count(self, examples: Any) -> int:
        return len(examples)

    def _random_fraction(self, count: int, seed: int) -> np.ndarray:
        return splits.hold_out_fraction(count, self.options.validation_split, seed)

    def _fingerprint(self, examples: Any) -> dict[str, Any]:
        return {}

    @abc.abstractmethod
    def _find_splits(self, stored: Mapping[str, Any]) -> splits.Splits: ...

    @abc.abstractmethod
    def _load(self, split: Any, stored: Mapping[str, Any]) -> Any: ...

    @abc.abstractmethod
    def _keyings(self, *parts: Any) -> dict[str, Sequence[Hashable]]:
        """Return keys that identical examples share, and keys that a group's examples share."""

    @abc.abstractmethod
    def _hold_out(self, examples: Any, seed: int) -> list: ...

    @abc.abstractmethod
    def _split(self, examples: Any, held_out: list) -> tuple[Any, Any]: ...


@dataclasses.dataclass(frozen=True)
class FileReader(_SplitReader):
    """Reads data that has a file for each example. A run records held-out files by their keys.

    Attributes:
        load: makes a `LazyDataset` of the files that `format` lists, first for training.
        hold_out: marks the validation examples, given the dataset and the seed. By default they
            are a random fraction.
    """

    format: splits.DatasetFormat
    load: Callable[[Sequence], Any]
    hold_out: Callable[[Any, int], np.ndarray] | None = None

    def validation(self, data: str, metadata: splits.HeldOut) -> Any:
        return self.load(splits.files_to_score(self.format, data, self.options.data, metadata))

    def _find_splits(self, stored: Mapping[str, Any]) -> splits.Splits:
        found = self.format.find(self.options.data)
        return splits.list_files(self.format, found, stored.get("held_out", ()))

    def _load(self, split: Sequence, stored: Mapping[str, Any]) -> Any:
        return self.load(split).filtered_as_stored(stored)

    def _count(self, examples: Any) -> int:
        return len(examples.items)

    def _keyings(self, *parts: Any) -> dict[str, Sequence[Hashable]]:
        listings = [part.entries for part in parts]
        entries = list(itertools.chain(*listings)) if parts[1:] else listings[0]
        groups = {_GROUPED: [x.group for x in entries]} if entries[0].group else {}
        return {_IDENTICAL: duplicates.file_keys(entries), **groups}

    def _warn_of_overlap(self, training: Any, validation: Any) -> None:
        if self._count(training) + self._count(validation) <= duplicates.MAX_FILES_FOR_WARNINGS:
            super()._warn_of_overlap(training, validation)
        else:
            logger.info("There are too many files to check whether the two splits share any.")

    def _hold_out(self, examples: Any, seed: int) -> list[str]:
        def choose(is_first: np.ndarray) -> np.ndarray:
            if self.hold_out is None:
                return self._random_fraction(is_first.sum(), seed)
            return self.hold_out(examples.subset(is_first), seed)

        return examples.subset(self._grouped(examples, choose)).keys

    def _split(self, examples: Any, held_out: list[str]) -> tuple[Any, Any]:
        keys, chosen = examples.keys, set(held_out)
        if missing := chosen.difference(keys):
            raise UserError(
                f"Cannot resume: the data has changed, and the validation example {min(missing)} "
                "is gone."
            )
        is_held_out = np.array([key in chosen for key in keys], bool)
        return examples.subset(~is_held_out), examples.subset(is_held_out)


class RowMetadata(TypedDict):
    data_digest: str  # Identifies the examples of the training file.
    held_out: NotRequired[list[int]]  # The validation rows, if there is no validation file.


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _split_rows(examples: Sequence, held_out: list[int]) -> tuple[list, list]:
    others = sorted(set(range(len(examples))) - set(held_out))
    return [examples[n] for n in others], [examples[n] for n in held_out]


def join(parts: Sequence[Any]) -> Any:
    """Concatenate the examples of a split's files, which are tables, texts or lists."""
    first, *others = parts
    if isinstance(first, Table):
        return first.followed_by(others) if others else first
    return "\n".join(parts) if isinstance(first, str) else list(itertools.chain(*parts))


class _RowOptions(_SplitOptions, Protocol):
    @property
    def validation_data(self) -> str: ...

    @property
    def init_from(self) -> str: ...


@dataclasses.dataclass(frozen=True)
class RowReader(_SplitReader):
    """Reads data whose examples are the rows of a file. A run records held-out rows by number.

    Attributes:
        find: returns the first training file and the first validation file of a path.
        read: returns the examples of one file.
        hold_out: returns the validation rows, from the examples and the seed. By default they
            are a random fraction.
        content: returns a key for each example, which identical examples share. Without it,
            examples are not compared.
        group: returns each example's group.
        is_by_position: whether `hold_out` depends on where the rows stand, and so must see their
            copies too. Otherwise it sees only the first example of each group.
        declared: returns the training and validation rows if the examples name their splits.
    """

    options: _RowOptions
    find: Callable[[Path], splits.Splits[Path]]
    read: Callable[[Path], Any]
    hold_out: Callable[[Any, int], list[int]] | None = None
    split: Callable[[Any, list[int]], tuple[Any, Any]] = _split_rows
    digest: Callable[[Any], str] = digest
    content: Callable[[Any], Sequence[Hashable]] | None = None
    group: Callable[[Any], Sequence[Hashable]] | None = None
    is_by_position: bool = False
    declared: Callable[[Any], tuple[Any, Any] | None] = lambda examples: None

    def training(
        self, seed: int, stored: Mapping[str, Any] | None = None
    ) -> tuple[Any, Any, RowMetadata]:
        if stored is None and self.options.init_from:  # Reuse that run's split, to avoid leakage.
            stored = Run(self.options.init_from).read_record()
        return super().training(seed, stored)

    def validation(self, data: str, metadata: RowMetadata) -> Any:
        """Return the rows that the run held out, or else the validation file's, or else all rows.

        An empty `data` stands for the run's own data.
        """
        options = self.options
        training, validation = self._files(
            absolute(data or options.validation_data or options.data)
        )
        if not training:
            examples = self._load(validation or [], metadata)
        elif not (examples := validation and self._load_validation(validation, metadata)):
            examples, declared = self._divide(self._load(training, metadata), metadata)
            validation = None
            if declared is not None:
                return declared
        if "held_out" in metadata and self.digest(examples) == metadata["data_digest"]:
            logger.info("Scoring the examples that the run held out.")
            return self.split(examples, metadata["held_out"])[1]
        if not (data or validation or options.validation_data):
            raise UserError(
                f"The run's validation data is gone from {options.data}, or has changed."
            )
        if not (validation or options.validation_data):
            logger.info(f"Scoring all of {data}.")
        return examples

    def _files(self, data: str) -> splits.Splits[list[Path]]:
        found = self.find(path := Path(data))
        if path.parent == Path(self.options.data) and text_files.is_test(path):
            path = path.parent  # One file of the run's test split stands for the whole split.
        return splits.Splits(*(text_files.shards_of(x, path) if x else None for x in found))

    def _find_splits(self, stored: Mapping[str, Any]) -> splits.Splits[list[Path]]:
        training, validation = self._files(self.options.data)
        if self.options.validation_data:
            first, second = self._files(self.options.validation_data)
            validation = second or first
        if training and validation:
            names = [listed([x.name for x in files], 3) for files in (training, validation)]
            logger.info(f"Reading {names[0]} to train on and {names[1]} to validate on.")
        return splits.Splits(training, validation)

    def _load(self, split: list[Path], stored: Mapping[str, Any]) -> Any:
        if not len(examples := join(list(map(self.read, split)))):
            raise UserError(f"{split[0]} holds no examples.")
        if isinstance(examples, Table) and (known := set(stored.get("class_names", ()))):
            # A run that was trained on bare ids does not know the names that a file declares.
            names = {x: y for x, y in examples.class_names.items() if known <= set(y)}
            if all(map(str.isdecimal, known)):
                return dataclasses.replace(examples, class_names=names)
        return examples

    def _load_validation(self, split: list[Path], stored: Mapping[str, Any]) -> Any:
        """Return the examples, or None for a test split that comes without labels."""
        try:
            return self._load(split, stored)
        except Unlabeled as error:
            if self.options.validation_data or not text_files.is_test(split[0]):
                raise
            logger.info(f"Not validating on the test split, so training rows are held out. {error}")
            return None

    def _divide(self, examples: Any, stored: Mapping[str, Any]) -> tuple[Any, Any]:
        if "held_out" in stored and self.digest(examples) == stored.get("data_digest"):
            return examples, None
        return self.declared(examples) or (examples, None)

    def _fingerprint(self, examples: Any) -> dict[str, Any]:
        return {"data_digest": self.digest(examples)}

    def groups_of(self, examples: Any) -> np.ndarray:
        """Return ids that copies share, as do a group's examples. Their errors are correlated."""
        return duplicates.first_copies(*self._keyings(examples).values())

    def _keyings(self, *parts: Any) -> dict[str, Sequence[Hashable]]:
        kinds = {_IDENTICAL: self.content, _GROUPED: self.group}
        return {x: [key for part in parts for key in of(part)] for x, of in kinds.items() if of}

    def _hold_out(self, examples: Any, seed: int) -> list[int]:
        def choose(is_first: np.ndarray) -> np.ndarray:
            firsts = np.flatnonzero(is_first)
            if self.hold_out is None:
                return self._random_fraction(len(firsts), seed)
            if self.is_by_position:
                return np.isin(firsts, self.hold_out(examples, seed))
            distinct = self.split(examples, firsts.tolist())[1]
            return np.isin(range(len(firsts)), self.hold_out(distinct, seed))

        if self.hold_out and not self.content:
            return self.hold_out(examples, seed)
        if (is_held_out := self._grouped(examples, choose)).all() or not is_held_out.any():
            raise UserError(
                f"Keeping identical rows and groups together leaves one side of the split of "
                f"{self.options.data} empty. Provide a validation split."
            )
        return np.flatnonzero(is_held_out).tolist()

    def _split(self, examples: Any, held_out: list[int]) -> tuple[Any, Any]:
        return self.split(examples, held_out)

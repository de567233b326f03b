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

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.core.run_directory import Run
from hornwork.data import duplicates, splits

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
        training, validation = self._find_splits()
        if training is None:
            raise UserError(f"{self.options.data} has a validation split but no training split.")
        stored = stored or {}
        examples = self._load(training, stored)
        metadata = self._fingerprint(examples)
        if validation is not None:
            others = self._load(validation, stored)
            self._warn_of_overlap(examples, others)
            return examples, others, metadata
        is_same_data = all(stored.get(name) == value for name, value in metadata.items())
        if is_same_data and "held_out" in stored:
            held_out = stored["held_out"]
        else:
            held_out = self._hold_out(examples, seed)
        return *self._split(examples, held_out), {**metadata, "held_out": held_out}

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
        if not is_first.all():
            kind = "groups" if _GROUPED in keyings else "distinct ones"
            if is_first.sum() < 2:
                raise UserError(
                    f"All examples of {self.options.data} are identical or in one group, so none "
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
    def _find_splits(self) -> splits.Splits: ...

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

    def _find_splits(self) -> splits.Splits:
        found = self.format.find(self.options.data)
        return splits.Splits(*(split and self.format.files_in(split) for split in found))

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


class _RowOptions(_SplitOptions, Protocol):
    @property
    def validation_data(self) -> str: ...

    @property
    def init_from(self) -> str: ...


@dataclasses.dataclass(frozen=True)
class RowReader(_SplitReader):
    """Reads data whose examples are the rows of a file. A run records held-out rows by number.

    Attributes:
        find: returns the training file and the validation file of a path.
        read: returns the examples of one file.
        hold_out: returns the validation rows, from the examples and the seed. By default they
            are a random fraction.
        content: returns a key for each example, which identical examples share. Without it,
            examples are not compared.
        group: returns each example's group.
        is_by_position: whether `hold_out` depends on where the rows stand, and so must see their
            copies too. Otherwise it sees only the first example of each group.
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
        training, validation = self.find(
            Path(absolute(data or options.validation_data or options.data))
        )
        examples = self._load(validation or training or Path(), metadata)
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

    def _find_splits(self) -> splits.Splits[Path]:
        training, validation = self.find(Path(self.options.data))
        if self.options.validation_data:
            validation = Path(self.options.validation_data)
        if training and validation:
            logger.info(
                f"Reading {training.name} to train on and {validation.name} to validate on."
            )
        return splits.Splits(training, validation)

    def _load(self, split: Path, stored: Mapping[str, Any]) -> Any:
        if not len(examples := self.read(split)):
            raise UserError(f"{split} holds no examples.")
        return examples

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

"""Readers of a task's training and validation examples, which hold some out if needed."""

import abc
import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, Protocol, TypedDict

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.core.run_directory import Run
from hornwork.data import splits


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
            return examples, self._load(validation, stored), metadata
        is_same_data = all(stored.get(name) == value for name, value in metadata.items())
        if is_same_data and "held_out" in stored:
            held_out = stored["held_out"]
        else:
            held_out = self._hold_out(examples, seed)
        return *self._split(examples, held_out), {**metadata, "held_out": held_out}

    def _random_fraction(self, count: int, seed: int) -> np.ndarray:
        return splits.hold_out_fraction(count, self.options.validation_split, seed)

    def _fingerprint(self, examples: Any) -> dict[str, Any]:
        return {}

    @abc.abstractmethod
    def _find_splits(self) -> splits.Splits: ...

    @abc.abstractmethod
    def _load(self, split: Any, stored: Mapping[str, Any]) -> Any: ...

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

    def _hold_out(self, examples: Any, seed: int) -> list[str]:
        if self.hold_out is not None:
            return examples.subset(self.hold_out(examples, seed)).keys
        return examples.subset(self._random_fraction(len(examples.keys), seed)).keys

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
    """

    options: _RowOptions
    find: Callable[[Path], splits.Splits[Path]]
    read: Callable[[Path], Any]
    hold_out: Callable[[Any, int], list[int]] | None = None
    split: Callable[[Any, list[int]], tuple[Any, Any]] = _split_rows
    digest: Callable[[Any], str] = digest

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

    def _hold_out(self, examples: Any, seed: int) -> list[int]:
        if self.hold_out is not None:
            return self.hold_out(examples, seed)
        return np.flatnonzero(self._random_fraction(len(examples), seed)).tolist()

    def _split(self, examples: Any, held_out: list[int]) -> tuple[Any, Any]:
        return self.split(examples, held_out)

"""What the tasks share whose examples are in one file, or in a train and a val file."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.core.run_directory import Run
from hornwork.data import splits
from hornwork.flags.fields import RESUME, flag
from hornwork.tasks.base import Task
from hornwork.tasks.shared.encoding import Encoding


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileTask(Encoding, Task):
    validation_data: str = flag(
        "", "The validation file, if it is not in --data.", also_for=RESUME, is_path=True
    )
    validation_split: float = flag(
        0.1, "The share to hold out, if the data has no validation part.", above=0, below=1
    )


class FileMetadata(TypedDict):
    data_digest: str  # Of the training file's examples, to know them again.
    held_out: NotRequired[list[int]]  # Which of them validate, if there is no validation file.


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _split_rows(examples: Sequence, held_out: list[int]) -> tuple[list, list]:
    others = sorted(set(range(len(examples))) - set(held_out))
    return [examples[n] for n in others], [examples[n] for n in held_out]


class Reader(NamedTuple):
    """How a task reads its files. By default, examples are JSON and any may be held out."""

    task: FileTask
    find: Callable[[Path], splits.Splits[Path]]
    read: Callable[[Path], Any]
    hold_out: Callable[[Any, int], list[int]] | None = None  # From the examples and the seed.
    split: Callable[[Any, list[int]], tuple[Any, Any]] = _split_rows
    digest: Callable[[Any], str] = digest

    def training(self, seed: int, earlier: str = "") -> tuple[Any, Any, FileMetadata]:
        """What the run `earlier` held out of the same examples is held out again."""
        task = self.task
        training, validation = self.find(Path(task.data))
        if training is None:
            raise UserError(f"{task.data} has a validation file but no train file.")
        examples = self._examples(training)
        metadata = FileMetadata(data_digest=self.digest(examples))
        if validation := Path(task.validation_data) if task.validation_data else validation:
            logger.info(f"Read {training.name} to train on and {validation.name} to validate on.")
            return examples, self._examples(validation), metadata
        source = earlier or task.init_from
        old = Run(source).read_record() if source else {}
        if old.get("data_digest") == metadata["data_digest"] and "held_out" in old:
            metadata["held_out"] = old["held_out"]
        else:
            metadata["held_out"] = (self.hold_out or self._hold_out_share)(examples, seed)
        return *self.split(examples, metadata["held_out"]), metadata

    def validation(self, data: str, metadata: FileMetadata) -> Any:
        """Of `data` or else the run's own: what it held out; or the validation file; or all."""
        task = self.task
        training, validation = self.find(Path(absolute(data or task.validation_data or task.data)))
        examples = self._examples(validation or training or Path())
        if "held_out" in metadata and self.digest(examples) == metadata["data_digest"]:
            logger.info("Scoring the part that the run held out.")
            return self.split(examples, metadata["held_out"])[1]
        if not (data or validation or task.validation_data):
            raise UserError(f"The run's validation data is gone from {task.data}, or has changed.")
        if not (validation or task.validation_data):
            logger.info(f"Scoring all of {data}.")
        return examples

    def _examples(self, path: Path) -> Any:
        if not len(examples := self.read(path)):
            raise UserError(f"{path} holds no examples.")
        return examples

    def _hold_out_share(self, examples: Sequence, seed: int) -> list[int]:
        marks = splits.hold_out_share(len(examples), self.task.validation_split, seed)
        return np.flatnonzero(marks).tolist()

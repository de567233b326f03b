"""What the tasks on text and tables share: which files they read, and what they hold out."""

import abc
import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from hornwork.console import say
from hornwork.data import splits, tables, text_files
from hornwork.data.table import Table
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.runs import Run
from hornwork.tasks.base import Facts, Task, absolute
from hornwork.tasks.encoding import Encoding


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileTask(Encoding, Task):
    """An abstract task on a file of examples, or on a folder with a train and a val file."""

    validation_data: str = flag(
        "", "The validation file, if it is not in --data.", also_for=("resume",)
    )
    validation_split: float = flag(
        0.1, "The share to hold out, if the data has no validation part.", above=0, below=1
    )

    # How the names of the files end that are looked for in a folder.
    endings: ClassVar[tuple[str, ...]]

    def resolved(self) -> Self:
        named = self.validation_data and absolute(self.validation_data)
        return dataclasses.replace(super().resolved(), validation_data=named)

    @abc.abstractmethod
    def read_file(self, path: Path) -> Any:
        """A sequence of examples, of types that JSON has."""

    def find_parts(self, data: Path) -> tuple[Path | None, Path | None]:
        return text_files.find_parts(data, self.endings)

    def hold_out(self, examples: Any, seed: int) -> list[int]:
        marks = splits.hold_out_share(len(examples), self.validation_split, seed)
        return np.flatnonzero(marks).tolist()

    def split(self, examples: Any, held_out: list[int]) -> tuple[Any, Any]:
        others = sorted(set(range(len(examples))) - set(held_out))
        return [examples[n] for n in others], [examples[n] for n in held_out]

    def digest(self, examples: Any) -> str:
        return digest(examples)

    def read_parts(self, seed: int, earlier: str = "") -> tuple[Any, Any, Facts]:
        """What the run `earlier` held out of the same examples is held out again."""
        training, validation = self.find_parts(Path(self.data))
        if training is None:
            raise UserError(f"{self.data} has a validation file but no train file.")
        examples = self._read(training)
        facts: Facts = {"data_digest": self.digest(examples)}
        if validation := Path(self.validation_data) if self.validation_data else validation:
            say(f"Read {training.name} to train on and {validation.name} to validate on.")
            return examples, self._read(validation), facts
        source = earlier or self.init_from
        old = Run(source).read_record() if source else {}
        is_same = old.get("data_digest") == facts["data_digest"] and "held_out" in old
        facts["held_out"] = old["held_out"] if is_same else self.hold_out(examples, seed)
        return *self.split(examples, facts["held_out"]), facts

    def read_validation(self, data: str, facts: Facts) -> Any:
        training, validation = self.find_parts(
            Path(absolute(data or self.validation_data or self.data))
        )
        examples = self._read(validation or training or Path())
        if "held_out" in facts and self.digest(examples) == facts["data_digest"]:
            say("Scoring the part that the run held out.")
            return self.split(examples, facts["held_out"])[1]
        if not (data or validation or self.validation_data):
            raise UserError(f"The run's validation data is gone from {self.data}, or has changed.")
        if not (validation or self.validation_data):
            say(f"Scoring all of {data}.")
        return examples

    def _read(self, path: Path) -> Any:
        if not len(examples := self.read_file(path)):
            raise UserError(f"{path} holds no examples.")
        return examples


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableTask(FileTask):
    """An abstract task whose examples are a `Table`."""

    validation_split: float = with_default(FileTask, "validation_split", 0.2)
    validation_every: int = flag(
        0, "Above 1, hold out every such row instead, whatever the seed.", at_least=0
    )

    endings: ClassVar[tuple[str, ...]] = tables.DELIMITED

    def hold_out(self, examples: Table, seed: int) -> list[int]:
        if not (step := self.validation_every):
            return super().hold_out(examples, seed)
        if not 1 < step <= len(examples):
            raise UserError(f"--validation_every must be from 2 to {len(examples)}, not {step}.")
        return list(range(step - 1, len(examples), step))

    def split(self, examples: Table, held_out: list[int]) -> tuple[Any, Any]:
        others = np.delete(np.arange(len(examples)), held_out)
        return examples.subset(others), examples.subset(held_out)

    def digest(self, examples: Table) -> str:
        return digest(examples.cells.tolist())


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]

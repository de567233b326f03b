"""What the tasks that read text share: files, splits and vocabularies."""

import abc
import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from hornwork.console import say
from hornwork.data import padding, splits, text_files, tokens
from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, Flags, flag
from hornwork.runs import Run
from hornwork.tasks.base import Facts, Task, absolute
from hornwork.tasks.encoding import Encoding

PROBES = [(np.array(x, object),) for x in (["a"], ["It's 9:30, Zoë.", "", "你好 and so on and on"])]


def strings(name: str) -> tf.TensorSpec:
    return tf.TensorSpec((None,), tf.string, name=name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Size(Flags):
    """Of a built-in network."""

    width: int = flag(128, "The width of a built-in network.", at_least=2)
    depth: int = flag(2, "Its layers.", at_least=1)
    heads: int = flag(4, "Its attention heads, if it has any.", at_least=1)
    dropout: float = flag(0.1, "The share of its features to drop.", at_least=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise FlagError(f"--heads={self.heads} must divide --width={self.width}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Vocabulary(Flags):
    tokens: str = flag(
        "characters",
        "What a built-in network reads. subwords needs the nlp extra.",
        choices=("characters", "subwords"),
    )
    vocabulary_size: int = flag(4000, "The most tokens to learn.", at_least=8, at_most=2**20)

    def learn_tokens(
        self, texts: Sequence[str], init_from: str, keep_spaces: bool = False
    ) -> dict[str, Any]:
        if init_from and (known := Run(init_from).read_record().get("tokenizer")):
            return known  # Its embeddings mean nothing under other ids.
        if self.tokens == "characters":
            return tokens.learn_characters(texts, self.vocabulary_size)
        return tokens.learn_subwords(texts, self.vocabulary_size, keep_spaces)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTask(Encoding, Task):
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

    def read_parts(self, seed: int, earlier: str = "") -> tuple[Any, Any, Facts]:
        """What the run `earlier` held out of the same examples is held out again."""
        training, validation = self.find_parts(Path(self.data))
        if training is None:
            raise UserError(f"{self.data} has a validation file but no train file.")
        examples = self._read(training)
        facts: Facts = {"data_digest": _digest(examples)}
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
        if "held_out" in facts and _digest(examples) == facts["data_digest"]:
            say("Scoring the part that the run held out.")
            return self.split(examples, facts["held_out"])[1]
        if not (data or validation or self.validation_data):
            raise UserError(f"The run's validation data is gone from {self.data}, or has changed.")
        return examples

    def _read(self, path: Path) -> Any:
        if not len(examples := self.read_file(path)):
            raise UserError(f"{path} holds no examples.")
        return examples

    def lines_of(self, path: Path) -> list[str]:
        return [line for _, line in text_files.numbered_lines(path, self.encoding)]

    def texts_in(self, inputs: Sequence[str], read: Callable[[Path], list] | None = None) -> list:
        """The inputs of `predict`. A file gives what `read` finds in it, or else its lines."""
        if not inputs:
            raise UserError("Give a text or a file to predict for.")
        texts: list = []
        for given in inputs:
            is_file = text_files.names_file(given)
            if not (
                found := (read or self.lines_of)(Path(given).expanduser()) if is_file else [given]
            ):
                raise UserError(f"{given} holds no text.")
            texts += found
        return texts

    def in_batches(self, items: Sequence, size: Callable[[Any], int], answer: Callable) -> list:
        """What `answer(batch)` gives for each item, in order. Batches are of like `size`."""
        answers: dict[int, Any] = {}
        for rows in padding.by_length(list(map(size, items)), self.batch_size):
            answers.update(zip(rows, answer([items[n] for n in rows]), strict=True))
        return [answers[n] for n in range(len(items))]


def _digest(examples: Any) -> str:
    return hashlib.sha256(json.dumps(examples).encode()).hexdigest()[:16]

"""What the tasks that read text share: sizes, vocabularies and inputs."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hornwork.data import padding, text_files, tokens
from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, Flags, flag
from hornwork.runs import Run
from hornwork.tasks.file_task import FileTask

PROBES = [(np.array(x, object),) for x in (["a"], ["It's 9:30, Zoë.", "", "你好 and so on and on"])]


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
class TextTask(FileTask):
    """An abstract task whose inputs are texts."""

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

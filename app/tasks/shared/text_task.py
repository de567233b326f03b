"""What the tasks that read text share: sizes, vocabularies and inputs."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.core.run_directory import Run
from hornwork.data.text import text_files, tokens
from hornwork.flags.fields import FlagError, flag
from hornwork.tasks.shared.file_task import FileMetadata, FileTask


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTask(FileTask):
    width: int = flag(128, "The width of a built-in network.", at_least=2)
    depth: int = flag(2, "The layers of a built-in network.", at_least=1)
    heads: int = flag(4, "The attention heads in each layer, if there are any.", at_least=1)
    dropout: float = flag(0.1, "The share of the features to drop.", at_least=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise FlagError(f"--heads={self.heads} must divide --width={self.width}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenTask(TextTask):
    tokens: str = flag(
        "characters",
        "What a built-in network reads. subwords needs the nlp extra.",
        choices=("characters", "subwords"),
    )
    vocabulary_size: int = flag(4000, "The most tokens to learn.", at_least=8, at_most=2**20)


class TokenMetadata(FileMetadata):
    tokenizer: tokens.Record


def tokenizer_of(metadata: TokenMetadata) -> tokens.Tokenizer:
    return tokens.tokenizer(metadata["tokenizer"])


def learn_tokens(task: TokenTask, texts: Sequence[str], keep_spaces: bool = False) -> tokens.Record:
    if task.init_from and (known := Run(task.init_from).read_record().get("tokenizer")):
        return known  # Its embeddings mean nothing under other ids.
    if task.tokens == "characters":
        return tokens.learn_characters(texts, task.vocabulary_size)
    return tokens.learn_subwords(texts, task.vocabulary_size, keep_spaces)


def texts_in(inputs: Sequence[str], read: Callable[[Path], list]) -> list:
    """The inputs of `predict`. A file gives what `read` finds in it."""
    if not inputs:
        raise UserError("Give a text or a file to predict for.")
    texts: list = []
    for given in inputs:
        found = read(Path(given).expanduser()) if text_files.names_file(given) else [given]
        if not found:
            raise UserError(f"{given} holds no text.")
        texts += found
    return texts

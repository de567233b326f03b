"""The flags of tasks that train a network on text."""

import dataclasses

from hornwork.flags.fields import RESUME, FlagError, flag, with_default
from hornwork.networks.text_encoder import TextEncoder, TextNetwork, is_pretrained
from hornwork.tasks.options.rows import FileTask


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTask(TextNetwork, FileTask):
    """A task that trains a network on the text of one file."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenTask(TextTask):
    tokens: str = flag(
        "characters",
        "The tokens of a built-in network. subwords needs the nlp extra.",
        choices=("characters", "subwords"),
    )
    vocabulary_size: int = flag(4000, "The maximum vocabulary size.", at_least=8, at_most=2**20)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderTask(TextEncoder, TokenTask):
    token_dropout: float = flag(
        0.0, "The fraction of tokens to mask in training.", at_least=0, below=1
    )
    epochs: int = flag(
        0,
        "The number of passes over the data. 0 means 10, or 2 for a preset encoder.",
        at_least=0,
        also_for=RESUME,
    )
    learning_rate: float = flag(
        0.0,
        "The peak learning rate. 0 means 0.003, or 0.00005 for a preset encoder.",
        at_least=0,
        also_for=RESUME,
    )
    batch_size: int = with_default(TokenTask, "batch_size", 32)
    depth: int = with_default(TokenTask, "depth", 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pinyin and (is_pretrained(self) or self.tokens != "characters"):
            raise FlagError("--pinyin needs a built-in --encoder and --tokens=characters.")
        # Filled in here, so that a run stores them and a resumed run compares them.
        object.__setattr__(self, "epochs", self.epochs or (2 if is_pretrained(self) else 10))
        rate = self.learning_rate or (5e-5 if is_pretrained(self) else 3e-3)
        object.__setattr__(self, "learning_rate", rate)

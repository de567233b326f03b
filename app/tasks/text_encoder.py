"""The network that turns tokens into features, for the tasks that label text."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import keras
from keras import ops

from hornwork import extras
from hornwork.data import tokens
from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, flag, with_default
from hornwork.flags.parsing import suggestion
from hornwork.models.text import text_encoders
from hornwork.models.text.pinyin import PinyinEmbedding
from hornwork.tasks.base import Facts, absolute
from hornwork.tasks.text_task import Size, TextTask, Vocabulary

BUILT_IN = ("bilstm", "transformer")
INPUTS = ("token_ids", "segment_ids", "padding_mask")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderTask(Size, Vocabulary, TextTask):
    """An abstract task with a text encoder."""

    encoder: str = flag(
        "bilstm",
        f"Untrained: {', '.join(BUILT_IN)}. Or a keras-nlp preset with its weights and tokenizer, "
        "such as hf://distilbert/distilbert-base-uncased.",
    )
    max_length: int = flag(
        256, "The most tokens that the encoder reads at once.", at_least=8, at_most=8192
    )
    pinyin: bool = flag(
        False, "For built-in encoders on characters, embed their Mandarin sound too."
    )
    token_dropout: float = flag(
        0.0, "The share of tokens to mask in training.", at_least=0, below=1
    )
    epochs: int = flag(
        0,
        "Passes over the data. 0 is 10, or 2 for a preset encoder.",
        at_least=0,
        also_for=("resume",),
    )
    learning_rate: float = flag(
        0.0,
        "The schedule's highest rate. 0 is 0.003, or 0.00005 for a preset encoder.",
        at_least=0,
        also_for=("resume",),
    )
    batch_size: int = with_default(TextTask, "batch_size", 32)
    depth: int = with_default(Size, "depth", 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pinyin and (self.is_pretrained or self.tokens != "characters"):
            raise FlagError("--pinyin needs a built-in --encoder and --tokens=characters.")
        # Filled in here, so that a run stores them and a resumed one compares them.
        object.__setattr__(self, "epochs", self.epochs or (2 if self.is_pretrained else 10))
        rate = self.learning_rate or (5e-5 if self.is_pretrained else 3e-3)
        object.__setattr__(self, "learning_rate", rate)

    @property
    def is_pretrained(self) -> bool:
        return self.encoder not in BUILT_IN

    def resolved(self) -> Self:
        is_folder = self.is_pretrained and Path(self.encoder).expanduser().is_dir()
        encoder = absolute(self.encoder) if is_folder else self.encoder
        return dataclasses.replace(super().resolved(), encoder=encoder)

    @contextlib.contextmanager
    def _loading(self) -> Iterator[Any]:
        hint = suggestion(self.encoder, BUILT_IN)
        hub = extras.require(
            "keras_nlp", "nlp", f"--encoder={self.encoder} is not built in.{hint} A preset"
        )
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield hub
        except Exception as error:  # The hubs' clients raise errors of many classes.
            raise UserError(
                f"Cannot load --encoder={self.encoder}: {' '.join(str(error).split())[:300]} The "
                f"built-in ones are {', '.join(BUILT_IN)}.{hint}"
            ) from None

    def tokenizer_for(self, texts: Sequence[str]) -> dict[str, Any]:
        if not self.is_pretrained:
            return self.learn_tokens(texts, self.init_from)
        with self._loading() as hub:
            layer = hub.tokenizers.Tokenizer.from_preset(self.encoder)
        ids: list = [getattr(layer, f"{x}_token_id", None) for x in ("pad", "mask", "start", "end")]
        if None in ids:
            raise UserError(
                f"--encoder={self.encoder} has no mask token, so it is no encoder of BERT's kind."
            )
        return tokens.describe(layer, ids)

    def build_encoder(self, facts: Facts) -> keras.Model:
        """From a dict of `INPUTS` to features (batch, length, width), which are 0 for padding."""
        inputs = token_inputs()
        is_real = ops.cast(inputs["padding_mask"], "bool")
        x = (
            self._pretrained(inputs)
            if self.is_pretrained
            else self._built_in(inputs, is_real, facts)
        )
        # This also drops any Keras mask, which would make the loss a mean on each replica.
        x = ops.where(ops.expand_dims(is_real, -1), x, 0)
        # Not every network reads all inputs, and Keras refuses one that leads nowhere.
        unused = ops.cast(ops.expand_dims(inputs["segment_ids"] * 0, -1), x.dtype)
        return keras.Model(inputs, x + unused, name="encoder")

    def _pretrained(self, inputs: dict[str, Any]) -> Any:
        with self._loading() as hub:
            network = hub.models.Backbone.from_preset(self.encoder, name="pretrained")
        if self.max_length > (limit := getattr(network, "max_sequence_length", self.max_length)):
            raise UserError(f"--max_length must be at most {limit} for --encoder={self.encoder}.")
        # It is much of the weights, and few of its rows occur in a small data set.
        network.token_embedding.trainable = False
        x = network({name: inputs[name] for name in network.input})
        return x["sequence_output"] if isinstance(x, dict) else x

    def _built_in(self, inputs: dict[str, Any], is_real: Any, facts: Facts) -> Any:
        size, ids = tokens.tokenizer(facts["tokenizer"]).size, inputs["token_ids"]
        x = keras.layers.Embedding(size, self.width, name="embedding")(ids)
        if self.pinyin:
            sounds = PinyinEmbedding(_readings(facts), self.width, name="pinyin")(ids)
            x = keras.layers.Dense(self.width, name="fusion")(ops.concatenate([x, sounds], axis=-1))
        x += keras.layers.Embedding(2, self.width, "zeros", name="segments")(inputs["segment_ids"])
        if self.encoder == "bilstm":
            return text_encoders.bilstm(x, is_real, self.depth, self.dropout)
        return text_encoders.transformer(x, is_real, self.depth, self.heads, self.dropout)


def token_inputs(prefix: str = "") -> dict[str, Any]:
    return {name: keras.Input((None,), dtype="int32", name=prefix + name) for name in INPUTS}


def _readings(facts: Facts) -> list[str]:
    """Each character's most common reading, whatever its context."""
    library = extras.require("pypinyin", "nlp", "--pinyin")
    options = {"style": library.Style.TONE3, "neutral_tone_with_five": True, "errors": "ignore"}
    found = ["".join(library.lazy_pinyin(x, **options)) for x in facts["tokenizer"]["characters"]]
    return [""] * tokens.RESERVED + found

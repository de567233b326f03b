"""The network that turns tokens into features, for the tasks that label text."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
from keras import ops

from hornwork.core import extras
from hornwork.core.errors import UserError
from hornwork.data.text import tokens
from hornwork.flags.fields import RESUME, FlagError, flag, with_default
from hornwork.models.text import text_encoders
from hornwork.models.text.pinyin import PinyinEmbedding
from hornwork.tasks import resumed
from hornwork.tasks.shared.text_task import TokenTask, learn_tokens

BUILT_IN = ("bilstm", "transformer")
INPUTS = ("token_ids", "segment_ids", "padding_mask")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderTask(TokenTask):
    encoder: str = flag(
        "bilstm",
        f"The network that reads the text. Untrained: {', '.join(BUILT_IN)}. Or a keras-nlp preset "
        "with its weights and tokenizer, such as hf://distilbert/distilbert-base-uncased.",
        is_path=lambda name: name not in BUILT_IN and Path(name).expanduser().is_dir(),
    )
    max_length: int = flag(
        256, "The most tokens that the encoder reads at once.", at_least=8, at_most=8192
    )
    pinyin: bool = flag(False, "Embed each character's Mandarin sound too.")
    token_dropout: float = flag(
        0.0, "The share of tokens to mask in training.", at_least=0, below=1
    )
    epochs: int = flag(
        0,
        "The number of passes over the data. 0 means 10, or 2 for a preset encoder.",
        at_least=0,
        also_for=RESUME,
    )
    learning_rate: float = flag(
        0.0,
        "The highest learning rate. 0 means 0.003, or 0.00005 for a preset encoder.",
        at_least=0,
        also_for=RESUME,
    )
    batch_size: int = with_default(TokenTask, "batch_size", 32)
    depth: int = with_default(TokenTask, "depth", 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pinyin and (is_pretrained(self) or self.tokens != "characters"):
            raise FlagError("--pinyin needs a built-in --encoder and --tokens=characters.")
        # Filled in here, so that a run stores them and a resumed one compares them.
        object.__setattr__(self, "epochs", self.epochs or (2 if is_pretrained(self) else 10))
        rate = self.learning_rate or (5e-5 if is_pretrained(self) else 3e-3)
        object.__setattr__(self, "learning_rate", rate)


def is_pretrained(task: EncoderTask) -> bool:
    return task.encoder not in BUILT_IN


def tokenizer_for(task: EncoderTask, texts: Sequence[str]) -> tokens.Record:
    if not is_pretrained(task):
        return learn_tokens(task, texts)
    if known := resumed.metadata("tokenizer"):
        return known
    with extras.loading_preset("--encoder", task.encoder, BUILT_IN) as hub:
        layer = hub.tokenizers.Tokenizer.from_preset(task.encoder)
        config = extras.transformers_config(task.encoder, "tokenizer_config.json")
    ids: list = [getattr(layer, f"{x}_token_id", None) for x in ("pad", "mask", "start", "end")]
    if None in ids:
        raise UserError(
            f"--encoder={task.encoder} has no mask token, so it is no encoder of BERT's kind."
        )
    record = tokens.describe(layer, ids)
    if type(layer).__name__.endswith("RobertaTokenizer"):  # XLM-R's too.
        record["ends_between"] = 2
    if config is not None and isinstance(layer, hub.tokenizers.WordPieceTokenizer):
        # keras-nlp's converter leaves the accents on, and folds case where BERT only lowers it.
        strips = config.get("strip_accents")
        strips = layer.lowercase if strips is None else strips
        record["layer"]["config"].update(strip_accents=strips, lowercase=False)
        record["bert_cleaning"] = {"lowercase": layer.lowercase}
    return record


def build_encoder(task: EncoderTask, record: tokens.Record) -> keras.Model:
    """From a dict of `INPUTS` to features (batch, length, width), which are 0 for padding."""
    inputs = token_inputs()
    is_real = ops.cast(inputs["padding_mask"], "bool")
    x = (
        _pretrained(task, inputs)
        if is_pretrained(task)
        else _built_in(task, inputs, is_real, record)
    )
    # This also drops any Keras mask, which would make the loss a mean on each replica.
    x = ops.where(ops.expand_dims(is_real, -1), x, 0)
    # Not every network reads all inputs, and Keras refuses one that leads nowhere.
    unused = ops.cast(ops.expand_dims(inputs["segment_ids"] * 0, -1), x.dtype)
    return keras.Model(inputs, x + unused, name="encoder")


def _pretrained(task: EncoderTask, inputs: dict[str, Any]) -> Any:
    with extras.loading_preset("--encoder", task.encoder, BUILT_IN) as hub:
        network = hub.models.Backbone.from_preset(task.encoder, name="pretrained")
    if task.max_length > (limit := getattr(network, "max_sequence_length", task.max_length)):
        raise UserError(f"--max_length must be at most {limit} for --encoder={task.encoder}.")
    # It is much of the weights, and few of its rows occur in a small data set.
    network.token_embedding.trainable = False
    x = network({name: inputs[name] for name in network.input})
    return x["sequence_output"] if isinstance(x, dict) else x


def _built_in(
    task: EncoderTask, inputs: dict[str, Any], is_real: Any, record: tokens.Record
) -> Any:
    size, ids = tokens.tokenizer(record).size, inputs["token_ids"]
    x = keras.layers.Embedding(size, task.width, name="embedding")(ids)
    if task.pinyin:
        sounds = PinyinEmbedding(_readings(record), task.width, name="pinyin")(ids)
        x = keras.layers.Dense(task.width, name="fusion")(ops.concatenate([x, sounds], axis=-1))
    x += keras.layers.Embedding(2, task.width, "zeros", name="segments")(inputs["segment_ids"])
    if task.encoder == "bilstm":
        return text_encoders.bilstm(x, is_real, task.depth, task.dropout)
    return text_encoders.transformer(x, is_real, task.depth, task.heads, task.dropout)


def token_inputs(prefix: str = "") -> dict[str, Any]:
    return {name: keras.Input((None,), dtype="int32", name=prefix + name) for name in INPUTS}


def _readings(record: tokens.Record) -> list[str]:
    """Each character's most common reading, whatever its context."""
    library = extras.require("pypinyin", "nlp", "--pinyin")
    options = {"style": library.Style.TONE3, "neutral_tone_with_five": True, "errors": "ignore"}
    found = ["".join(library.lazy_pinyin(x, **options)) for x in record["characters"]]
    return [""] * tokens.RESERVED + found

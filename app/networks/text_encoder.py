"""The text encoder: its flags, a preset's tokenizer, and the network from tokens to features."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
from keras import ops

from hornwork.core import extras
from hornwork.core.errors import UserError
from hornwork.data.text import tokens
from hornwork.flags.fields import FlagError, Flags, flag
from hornwork.models.text import text_encoders
from hornwork.models.text.pinyin import PinyinEmbedding

BUILT_IN = ("bilstm", "transformer")
INPUTS = ("token_ids", "segment_ids", "padding_mask")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextNetwork(Flags):
    width: int = flag(128, "The width of a built-in network.", at_least=2)
    depth: int = flag(2, "The number of layers in a built-in network.", at_least=1)
    heads: int = flag(4, "The attention heads per layer, if there is attention.", at_least=1)
    dropout: float = flag(0.1, "The dropout rate.", at_least=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise FlagError(f"--heads={self.heads} must divide --width={self.width}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextEncoder(TextNetwork):
    encoder: str = flag(
        "bilstm",
        f"The text encoder. Untrained: {', '.join(BUILT_IN)}. Or a pretrained keras-nlp preset "
        "with its tokenizer, such as hf://distilbert/distilbert-base-uncased. If you describe no "
        "network, DistilBERT is fine-tuned, in its English or its multilingual form.",
        is_path=lambda name: name not in BUILT_IN and Path(name).expanduser().is_dir(),
    )
    max_length: int = flag(
        256, "The encoder's maximum input length, in tokens.", at_least=8, at_most=8192
    )
    pinyin: bool = flag(False, "Also embed each Chinese character's pinyin.")


def is_pretrained(options: TextEncoder) -> bool:
    return options.encoder not in BUILT_IN


def preset_tokenizer(name: str) -> tokens.Record:
    with extras.loading_preset("--encoder", name, BUILT_IN) as hub:
        layer = hub.tokenizers.Tokenizer.from_preset(name)
        config = extras.transformers_config(name, "tokenizer_config.json")
    ids: list = [getattr(layer, f"{x}_token_id", None) for x in ("pad", "mask", "start", "end")]
    if None in ids:
        raise UserError(
            f"--encoder={name} lacks a mask, padding, start or end token. Use a BERT-style encoder."
        )
    record = tokens.describe(layer, ids)
    if type(layer).__name__.endswith("RobertaTokenizer"):  # XLM-R's too.
        record["ends_between"] = 2
    if config is not None and isinstance(layer, hub.tokenizers.WordPieceTokenizer):
        # keras-nlp's converter keeps accents, and case-folds where BERT only lowercases.
        strips = config.get("strip_accents")
        strips = layer.lowercase if strips is None else strips
        record["layer"]["config"].update(strip_accents=strips, lowercase=False)
        record["bert_cleaning"] = {"lowercase": layer.lowercase}
    return record


def build_encoder(options: TextEncoder, record: tokens.Record) -> keras.Model:
    """Build a model from a dict of `INPUTS` to features (batch, length, width), 0 at padding."""
    inputs = token_inputs()
    is_real = ops.cast(inputs["padding_mask"], "bool")
    x = (
        _pretrained(options, inputs)
        if is_pretrained(options)
        else _built_in(options, inputs, is_real, record)
    )
    # This also drops any Keras mask, which would make the loss a mean on each replica.
    x = ops.where(ops.expand_dims(is_real, -1), x, 0)
    # Not every network reads all inputs, and Keras refuses an unconnected input.
    unused = ops.cast(ops.expand_dims(inputs["segment_ids"] * 0, -1), x.dtype)
    return keras.Model(inputs, x + unused, name="encoder")


def _pretrained(options: TextEncoder, inputs: dict[str, Any]) -> Any:
    with extras.loading_preset("--encoder", options.encoder, BUILT_IN) as hub:
        network = hub.models.Backbone.from_preset(options.encoder, name="pretrained")
    if options.max_length > (limit := getattr(network, "max_sequence_length", options.max_length)):
        raise UserError(f"--max_length must be at most {limit} for --encoder={options.encoder}.")
    # The embedding holds much of the weights, and a small data set uses few of its rows.
    network.token_embedding.trainable = False
    x = network({name: inputs[name] for name in network.input})
    return x["sequence_output"] if isinstance(x, dict) else x


def _built_in(
    options: TextEncoder, inputs: dict[str, Any], is_real: Any, record: tokens.Record
) -> Any:
    size, ids = tokens.tokenizer(record).size, inputs["token_ids"]
    x = keras.layers.Embedding(size, options.width, name="embedding")(ids)
    if options.pinyin:
        sounds = PinyinEmbedding(_readings(record), options.width, name="pinyin")(ids)
        x = keras.layers.Dense(options.width, name="fusion")(ops.concatenate([x, sounds], axis=-1))
    x += keras.layers.Embedding(2, options.width, "zeros", name="segments")(inputs["segment_ids"])
    if options.encoder == "bilstm":
        return text_encoders.bilstm(x, is_real, options.depth, options.dropout)
    return text_encoders.transformer(x, is_real, options.depth, options.heads, options.dropout)


def token_inputs(prefix: str = "") -> dict[str, Any]:
    return {name: keras.Input((None,), dtype="int32", name=prefix + name) for name in INPUTS}


def _readings(record: tokens.Record) -> list[str]:
    """Return each character's most common pinyin reading, regardless of context."""
    library = extras.require("pypinyin", "nlp", "--pinyin")
    options = {"style": library.Style.TONE3, "neutral_tone_with_five": True, "errors": "ignore"}
    readings = ["".join(library.lazy_pinyin(x, **options)) for x in record["characters"]]
    return [""] * tokens.RESERVED + readings

"""Tokenizers in TensorFlow operations, so that training and the SavedModel share them."""

import base64
import collections
import functools
import io
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import keras
import numpy as np
import tensorflow as tf

from hornwork.core import extras
from hornwork.core.errors import UserError

# The first ids of every vocabulary that is learned here.
PAD, UNKNOWN, START, END = range(4)
RESERVED = 4


class Record(TypedDict, total=False):
    """A tokenizer as a run stores it: `characters`, or else the next three."""

    characters: str
    layer: dict[str, Any]  # The config of a keras-nlp tokenizer,
    files: dict[str, str]  # and its assets in base 64.
    special_ids: list[int]
    ends_between: int  # The number of end tokens between the texts of a pair. 1 if absent.
    bert_cleaning: dict[str, bool]  # The arguments of `_bert_clean`, if it runs before tokenizing.


class Characters:
    """A character tokenizer, which needs only TensorFlow."""

    pad, mask, start, end = PAD, UNKNOWN, START, END
    resources, ends_between = (), 1

    def __init__(self, characters: str) -> None:
        self._points = np.array([0xFFFD] * RESERVED + [ord(x) for x in characters], "int32")
        self.size = len(self._points)

    def encode(self, texts: Any) -> tf.RaggedTensor:
        ids = np.argsort(self._points[RESERVED:]).astype("int32") + RESERVED
        points = tf.strings.unicode_decode(texts, "UTF-8")
        nearest = tf.gather(ids, tf.searchsorted(self._points[ids][:-1], points.values))
        is_known = tf.gather(self._points, nearest) == points.values
        return points.with_values(tf.where(is_known, nearest, UNKNOWN))

    def decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        return tf.strings.unicode_encode(tf.gather(self._points, ids), "UTF-8")


class Subwords:
    """A keras-nlp subword tokenizer, whose SavedModel needs tensorflow-text."""

    def __init__(self, record: Record) -> None:
        extras.require("keras_nlp", "nlp", "A tokenizer of subwords")
        layer = keras.saving.deserialize_keras_object(record["layer"], safe_mode=True)
        with tempfile.TemporaryDirectory() as folder:
            for name, content in record["files"].items():
                Path(folder, Path(name).name).write_bytes(base64.b64decode(content))
            layer.load_assets(folder)
        layer.build(None)
        self.size, self.resources = layer.vocabulary_size(), (layer,)
        self.pad, self.mask, self.start, self.end = record["special_ids"]
        self.ends_between = record.get("ends_between", 1)
        cleaning = record.get("bert_cleaning")
        # Outside a graph, keras-nlp would use a different, Python implementation.
        self.encode = tf.function(
            lambda texts: layer.tokenize(_bert_clean(texts, **cleaning) if cleaning else texts),
            [tf.TensorSpec((None,), tf.string)],
            autograph=False,
        )
        self.decode = tf.function(
            lambda ids: layer.detokenize(ids),
            [tf.RaggedTensorSpec((None, None), tf.int32)],
            autograph=False,
        )


def _bert_clean(texts: Any, lowercase: bool) -> Any:
    """Normalize whitespace and drop invisible characters such as soft hyphens, as BERT does."""
    texts = tf.strings.regex_replace(texts, r"[\t\n\r\p{Z}]", " ")
    texts = tf.strings.regex_replace(texts, r"[\p{Cc}\p{Cf}\p{Co}\x{fffd}]", "")
    return tf.strings.lower(texts, "utf-8") if lowercase else texts


Tokenizer: TypeAlias = Characters | Subwords


def tokenizer(record: Record) -> Tokenizer:
    return (
        Characters(record["characters"])
        if "characters" in record
        else _cached_subwords(json.dumps(record))
    )


@functools.lru_cache(2)
def _cached_subwords(record: str) -> Subwords:
    return Subwords(json.loads(record))


def encode_all(tokens: Tokenizer, texts: Sequence[str]) -> list[np.ndarray]:
    return rows_of(tokens.encode(tf.constant(texts, tf.string)))


def rows_of(ragged: tf.RaggedTensor) -> list[np.ndarray]:
    return np.split(ragged.values.numpy(), ragged.row_splits.numpy()[1:-1])


def learn_characters(texts: Sequence[str], size: int) -> Record:
    """Learn a character vocabulary, ordered by descending frequency for the adaptive softmax."""
    counts = collections.Counter("\n".join([*texts, ""]))
    return {"characters": "".join(x for x, _ in counts.most_common(size - RESERVED))}


def learn_subwords(texts: Sequence[str], size: int, keep_spaces: bool) -> Record:
    """Learn a unigram model (Kudo, 2018), with byte fallback for unseen characters."""
    hub, pieces = (
        extras.require(x, "nlp", "--tokens=subwords") for x in ("keras_nlp", "sentencepiece")
    )
    pieces.set_min_log_level(2)
    model = io.BytesIO()
    try:
        pieces.SentencePieceTrainer.train(
            sentence_iterator=(line for text in texts for line in text.split("\n") if line),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="identity",
            add_dummy_prefix=not keep_spaces,
            remove_extra_whitespaces=not keep_spaces,
            max_sentence_length=2**30,
            **{"pad_id": PAD, "unk_id": UNKNOWN, "bos_id": START, "eos_id": END},
            num_threads=1,  # A resumed run, and each process, must learn the same pieces.
        )
    except RuntimeError as error:
        raise UserError(
            f"Cannot learn {size:,} subwords. Raise --vocabulary_size, or use --tokens=characters. "
            f"The cause: {str(error).rpartition(']')[2].strip()}"
        ) from None
    layer = hub.tokenizers.SentencePieceTokenizer(model.getvalue(), name="tokenizer")
    return describe(layer, [PAD, UNKNOWN, START, END])


def describe(layer: keras.Layer, special_ids: Sequence[int]) -> Record:
    """Serialize a tokenizer. `special_ids` are the padding, mask, start and end ids."""
    with tempfile.TemporaryDirectory() as folder:
        layer.save_assets(folder)
        files = {x.name: base64.b64encode(x.read_bytes()).decode() for x in Path(folder).iterdir()}
    config = keras.saving.serialize_keras_object(layer)
    config["config"].update(name="tokenizer", dtype="int32")
    return json.loads(json.dumps({"special_ids": special_ids, "layer": config, "files": files}))

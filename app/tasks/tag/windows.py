"""Splitting text into words and overlapping token windows, in TensorFlow operations."""

from typing import Any, NamedTuple

import tensorflow as tf

from hornwork.data.text.tokens import Tokenizer

_LETTER = r"(?:[^\P{L}\p{Han}]|[\p{N}\p{M}_])"
_WORD = rf"(https?://[^\s\p{{Z}}]+|[@#]?{_LETTER}+(?:[-.]{_LETTER}+)*|['’]{_LETTER}{{1,2}}\b|[^\s\p{{Z}}])"


def split_words(texts: Any, is_character_level: bool) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Return each text's words or characters, and their start offsets in characters."""
    texts = tf.strings.regex_replace(texts, r"\x01", " ")
    fenced = tf.strings.regex_replace(
        texts, r"(?s)(.)" if is_character_level else _WORD, "\x01\\1\x01"
    )
    parts = tf.strings.split(fenced, "\x01")  # Separators and words alternate.
    sizes = tf.strings.length(parts, unit="UTF8_CHAR")
    return parts[:, 1::2], tf.cumsum(sizes, axis=1, exclusive=True)[:, 1::2]


class Windows(NamedTuple):
    """Overlapping windows of tokens, with a row of `tokens` for each window.

    `firsts` (words, 2) holds the window and offset of each word's first token, across all texts.
    """

    tokens: tf.RaggedTensor
    firsts: tf.Tensor


def cut(words: tf.RaggedTensor, tokenizer: Tokenizer, room: int, spaced: bool) -> Windows:
    """Cut half-overlapping windows of `room` tokens. Each word gets the window that centers it.

    With `spaced`, a word is encoded after a space, as it would be inside a sentence.
    """
    pieces = tokenizer.encode(tf.strings.join([" " if spaced else "", words.values]))
    # A word that the tokenizer drops whole, such as a control character, still needs a token.
    placeholders = tf.zeros_like(tf.ragged.range(tf.cast(pieces.row_lengths() == 0, tf.int32)))
    pieces = tf.concat([pieces, placeholders + tokenizer.mask], axis=1)
    texts = words.with_values(pieces).merge_dims(1, 2)

    margin = room // 4
    stride = room - 2 * margin
    counts = tf.maximum((texts.row_lengths() - room + stride - 1) // stride + 1, 1)
    numbers = tf.ragged.range(counts)
    text_ids = numbers.value_rowids()
    starts = tf.gather(texts.row_starts(), text_ids) + numbers.values * stride
    ends = tf.minimum(starts + room, tf.gather(texts.row_limits(), text_ids))

    text_ids = words.value_rowids()
    firsts = pieces.row_starts() - tf.gather(texts.row_starts(), text_ids)
    number = tf.clip_by_value((firsts - margin) // stride, 0, tf.gather(counts, text_ids) - 1)
    positions = [tf.gather(numbers.row_starts(), text_ids) + number, firsts - number * stride]
    return Windows(
        tf.gather(texts.values, tf.ragged.range(starts, ends)), tf.stack(positions, axis=1)
    )

"""Raw text to words, and words to overlapping windows of tokens, in TensorFlow's operations."""

from typing import Any, NamedTuple

import tensorflow as tf

from hornwork.data.text.tokens import Tokenizer

_LETTER = r"(?:[^\P{L}\p{Han}]|[\p{N}\p{M}_])"
_WORD = rf"(https?://[^\s\p{{Z}}]+|[@#]?{_LETTER}+(?:[-.]{_LETTER}+)*|['’]{_LETTER}{{1,2}}\b|[^\s\p{{Z}}])"


def split_words(texts: Any, is_character_level: bool) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Each text's words or characters, and the offsets in characters at which they start."""
    texts = tf.strings.regex_replace(texts, r"\x01", " ")
    fenced = tf.strings.regex_replace(
        texts, r"(?s)(.)" if is_character_level else _WORD, "\x01\\1\x01"
    )
    parts = tf.strings.split(fenced, "\x01")  # Gaps and words take turns.
    sizes = tf.strings.length(parts, unit="UTF8_CHAR")
    return parts[:, 1::2], tf.cumsum(sizes, axis=1, exclusive=True)[:, 1::2]


class Windows(NamedTuple):
    """`tokens` has a row for each window. `firsts` (words, 2) gives the window and the offset in it
    of each word's first token, for all texts' words in turn."""

    tokens: tf.RaggedTensor
    firsts: tf.Tensor


def cut(words: tf.RaggedTensor, tokenizer: Tokenizer, room: int, spaced: bool) -> Windows:
    """Windows of `room` tokens overlap by half, and a word belongs to the one that centres it best.

    With `spaced`, a word is encoded after a space, as it would be inside a sentence.
    """
    pieces = tokenizer.encode(tf.strings.join([" " if spaced else "", words.values]))
    # A word that the tokenizer drops whole, such as a control character, still needs a place.
    stand_ins = tf.zeros_like(tf.ragged.range(tf.cast(pieces.row_lengths() == 0, tf.int32)))
    pieces = tf.concat([pieces, stand_ins + tokenizer.mask], axis=1)
    texts = words.with_values(pieces).merge_dims(1, 2)

    margin = room // 4
    stride = room - 2 * margin
    counts = tf.maximum((texts.row_lengths() - room + stride - 1) // stride + 1, 1)
    numbers = tf.ragged.range(counts)
    owners = numbers.value_rowids()
    starts = tf.gather(texts.row_starts(), owners) + numbers.values * stride
    ends = tf.minimum(starts + room, tf.gather(texts.row_limits(), owners))

    owners = words.value_rowids()
    firsts = pieces.row_starts() - tf.gather(texts.row_starts(), owners)
    number = tf.clip_by_value((firsts - margin) // stride, 0, tf.gather(counts, owners) - 1)
    found = [tf.gather(numbers.row_starts(), owners) + number, firsts - number * stride]
    return Windows(tf.gather(texts.values, tf.ragged.range(starts, ends)), tf.stack(found, axis=1))

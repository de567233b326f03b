"""A schema and a question as one sequence with pairwise relations (RAT-SQL, Wang et al., 2020).

The encoding uses TensorFlow operations, so that training and the SavedModel share it.
"""

import enum
from typing import Any

import tensorflow as tf

from hornwork.training.batching import padding

WORD_IDS = 4096
NAME_WORDS = 6
PADDING, WORD, TABLE, COLUMN = KINDS = range(4)
NO_MATCH, PARTIAL, EXACT = range(3)
_MAX_DISTANCE = 2


class Relation(enum.IntEnum):
    """The relation from an attention query to a key. Stored weights depend on these numbers."""

    WORD_TO_WORD = 0  # Plus the clipped distance, from 0.
    WORD_TO_ITEM = 5  # Plus the match, and 3 for a column.
    ITEM_TO_WORD = 11  # Likewise.
    ITEM_TO_ITEM = 17  # Plus 2 from a column, and 1 to a column.
    SAME_ITEM = 21
    SAME_TABLE = 22
    COLUMN_OF = 23  # Each from here on is followed by its reverse.
    PRIMARY_KEY_OF = 25
    FOREIGN_KEY_TO = 27
    TABLE_REFERS_TO = 29


RELATIONS = Relation.TABLE_REFERS_TO + 2


def encode(
    questions: Any,
    table_names: Any,
    column_names: Any,
    column_tables: Any,
    primary_keys: Any,
    foreign_keys: Any,
) -> dict[str, tf.Tensor]:
    """Return the network's inputs. The schema's items come first, then the question's words.

    `words` is (batch, length, NAME_WORDS), `kinds` is (batch, length), and `relations` is (batch,
    length, length).
    """
    question_words = padding.dense(_words(questions))
    names = _words(tf.concat([table_names, column_names], 0)).to_tensor(shape=(None, NAME_WORDS))
    batch, length, tables = (
        tf.shape(question_words)[0],
        tf.shape(question_words)[1],
        tf.size(table_names),
    )
    kinds = tf.concat([tf.fill([tables], TABLE), tf.where(column_tables < 0, PADDING, COLUMN)], 0)

    def each(x: tf.Tensor) -> tf.Tensor:
        return tf.repeat(x[None], batch, axis=0)

    positions = tf.range(length)
    distances = (
        tf.clip_by_value(positions - positions[:, None], -_MAX_DISTANCE, _MAX_DISTANCE)
        + _MAX_DISTANCE
    )
    links = _matches(question_words, names) + 3 * tf.cast(kinds == COLUMN, tf.int32)
    among_items = _among_items(tables, column_tables, primary_keys, foreign_keys)
    rows = [
        [each(among_items), tf.transpose(links, (0, 2, 1)) + Relation.ITEM_TO_WORD.value],
        [links + Relation.WORD_TO_ITEM.value, each(distances)],
    ]
    words = tf.concat(
        [each(names), tf.pad(question_words[..., None], [(0, 0), (0, 0), (0, NAME_WORDS - 1)])], 1
    )
    return {
        "words": tf.where(words > 0, tf.cast(words % (WORD_IDS - 1), tf.int32) + 1, 0),
        "kinds": tf.concat([each(kinds), tf.where(question_words > 0, WORD, PADDING)], 1),
        "relations": tf.concat([tf.concat(row, 2) for row in rows], 1),
    }


def word_counts(texts: Any) -> Any:
    return _words(tf.constant(texts, tf.string)).row_lengths().numpy()


def is_quoted(relations: Any) -> Any:
    """Return whether each item's whole name appears in the question."""
    exact = Relation.ITEM_TO_WORD + EXACT
    return ((relations == exact) | (relations == exact + 3)).any(axis=-1)


def _words(texts: Any) -> tf.RaggedTensor:
    """Return a positive hash of each word, in lowercase and without an English plural ending."""
    texts = tf.strings.regex_replace(texts, r"(\p{Ll})(\p{Lu})", r"\1 \2")
    texts = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), r"[^\pL\pN\pM]", " ")
    words = tf.strings.split(tf.strings.regex_replace(texts, r"(\p{Han})", r" \1 "))
    stems = tf.strings.regex_replace(words.values, r"(..)ies?$", r"\1y")
    stems = tf.strings.regex_replace(stems, r"(ss|x|ch|sh)es$|(.[^s])s$", r"\1\2")
    return words.with_values(tf.strings.to_hash_bucket_fast(stems, 2**62) + 1)


def _matches(question_words: tf.Tensor, names: tf.Tensor) -> tf.Tensor:
    """Return (batch, words, items): EXACT in a whole name, PARTIAL on one word, or NO_MATCH."""
    length, offsets = tf.shape(question_words)[1], range(NAME_WORDS)
    is_word = [names[:, n] > 0 for n in offsets]
    ahead = tf.pad(question_words, [(0, 0), (0, NAME_WORDS)])[..., None]
    starts = tf.reduce_all(
        [(ahead[:, n : n + length] == names[:, n]) | ~is_word[n] for n in offsets], 0
    )
    behind = tf.pad(starts, [(0, 0), (NAME_WORDS, 0), (0, 0)])
    is_exact = tf.reduce_any(
        [behind[:, NAME_WORDS - n :][:, :length] & is_word[n] for n in offsets], 0
    )
    is_partial = tf.reduce_any((question_words[..., None, None] == names) & (names > 0), -1)
    return tf.where(is_exact, EXACT, tf.where(is_partial, PARTIAL, NO_MATCH))


def _among_items(
    tables: Any, column_tables: Any, primary_keys: Any, foreign_keys: Any
) -> tf.Tensor:
    owners = tf.concat([tf.range(tables), column_tables], 0)
    count = tf.size(owners)
    is_column = tf.cast(tf.range(count) >= tables, tf.int32)

    def owned(columns: tf.Tensor) -> tf.Tensor:
        return tf.stack([columns, tf.maximum(tf.gather(owners, columns), 0)], 1)

    ids = Relation.ITEM_TO_ITEM.value + 2 * is_column[:, None] + is_column
    ids = tf.where(owners[:, None] == owners, Relation.SAME_TABLE.value, ids)
    for relation, pairs in {
        Relation.COLUMN_OF: owned(tf.range(tables, count)),
        Relation.PRIMARY_KEY_OF: owned(primary_keys + tables),
        Relation.FOREIGN_KEY_TO: foreign_keys + tables,
        Relation.TABLE_REFERS_TO: tf.maximum(tf.gather(column_tables, foreign_keys), 0),
    }.items():
        holds = tf.scatter_nd(pairs, tf.ones_like(pairs[:, 0]), (count, count)) > 0
        ids = tf.where(holds, relation.value, tf.where(tf.transpose(holds), relation + 1, ids))
    return tf.where(tf.eye(count, dtype=tf.bool), Relation.SAME_ITEM.value, ids)

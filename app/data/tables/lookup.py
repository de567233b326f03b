"""Mapping names to ids, without a lookup table so that the operations export as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf


def ids_of(names: Sequence[str], texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return each text's 1-based index in `names`, or 0 if the text is absent."""
    ids = {name: index for index, name in enumerate(names, 1)}
    return np.array([ids.get(text, 0) for text in texts], np.int32)


def lookup(names: Sequence[str], texts: Any) -> Any:
    """Compute `ids_of` in TensorFlow operations, for texts of any shape."""
    vocabulary, flat = tf.constant(["", *names]), tf.reshape(texts, (-1,))
    keys, queries = (tf.strings.to_hash_bucket_fast(x, 2**63 - 1) for x in (vocabulary, flat))
    order = tf.argsort(keys)
    indices = tf.minimum(tf.searchsorted(tf.gather(keys, order), queries), len(names))
    ids = tf.gather(order, indices)
    return tf.reshape(tf.where(tf.gather(vocabulary, ids) == flat, ids, 0), tf.shape(texts))

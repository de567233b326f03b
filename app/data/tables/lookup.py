"""Names to ids, in operations that hold no table and so export as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf


def ids_of(names: Sequence[str], texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """Each text's index among `names`, counted from 1; or 0 if it is not there."""
    ids = {name: index for index, name in enumerate(names, 1)}
    return np.array([ids.get(text, 0) for text in texts], np.int32)


def lookup(names: Sequence[str], texts: Any) -> Any:
    """`ids_of` in TensorFlow's operations, for texts of any shape."""
    known, flat = tf.constant(["", *names]), tf.reshape(texts, (-1,))
    keys, wanted = (tf.strings.to_hash_bucket_fast(x, 2**63 - 1) for x in (known, flat))
    order = tf.argsort(keys)
    indices = tf.minimum(tf.searchsorted(tf.gather(keys, order), wanted), len(names))
    ids = tf.gather(order, indices)
    return tf.reshape(tf.where(tf.gather(known, ids) == flat, ids, 0), tf.shape(texts))

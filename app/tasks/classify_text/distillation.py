"""Learning from a teacher's logits, on texts that are varied as by Tang et al., 2019."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from hornwork.data.text.tokens import Tokenizer
from hornwork.losses.soft_targets import soft_cross_entropy

# Stands for a masked word, since the teacher and the student each have their own token for one.
MASK = "\U0010fffd"
_WORD = re.compile(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]+")
_LONGEST_NGRAM = 5


def vary(text: str, mask_rate: float, ngram_rate: float, rng: np.random.Generator) -> str:
    """A copy that may be cut to a few words, and in which each word may be masked."""
    words = list(_WORD.finditer(text))
    if words and rng.random() < ngram_rate:
        count = min(int(rng.integers(1, _LONGEST_NGRAM + 1)), len(words))
        first = rng.integers(len(words) - count + 1)
        text = text[words[first].start() : words[first + count - 1].end()]
    return _WORD.sub(lambda x: MASK if rng.random() < mask_rate else x[0], text)


def student_loss(alpha: float, kind: str, temperature: float) -> Callable[[Any, Any], Any]:
    """Its targets are the one-hot label followed by the teacher's logits."""

    def loss(targets: Any, logits: Any) -> Any:
        one_hot, taught = ops.split(targets, 2, axis=-1)
        hard = -ops.sum(one_hot * ops.log_softmax(logits), axis=-1)
        if kind == "mse":
            soft = ops.mean(ops.square(logits - taught), axis=-1)
        else:
            soft = soft_cross_entropy(taught, logits, temperature) * temperature**2
        return alpha * hard + (1 - alpha) * soft

    return loss


def encode_masked(tokenizer: Tokenizer, texts: Sequence[str]) -> tf.RaggedTensor:
    """As `tokenizer.encode`, with its mask token for each `MASK`."""
    parts = tf.strings.split(tf.constant(texts, tf.string), MASK)
    ids = tokenizer.encode(parts.values)
    ids = tf.concat([ids, tf.fill([ids.nrows(), 1], tokenizer.mask)], axis=1)
    return parts.with_values(ids).merge_dims(1, 2)[:, :-1]

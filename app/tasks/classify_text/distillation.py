"""Distillation from a teacher's logits, with the text augmentation of Tang et al., 2019."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from hornwork.data.text.tokens import Tokenizer
from hornwork.losses.soft_targets import soft_cross_entropy

# A placeholder for a masked word, since the teacher and the student have different mask tokens.
MASK = "\U0010fffd"
_WORD = re.compile(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]+")
_LONGEST_NGRAM = 5


def vary(text: str, mask_rate: float, ngram_rate: float, rng: np.random.Generator) -> str:
    """Return an augmented copy: randomly cut to an n-gram, and with random words masked."""
    words = list(_WORD.finditer(text))
    if words and rng.random() < ngram_rate:
        count = min(int(rng.integers(1, _LONGEST_NGRAM + 1)), len(words))
        first = rng.integers(len(words) - count + 1)
        text = text[words[first].start() : words[first + count - 1].end()]
    return _WORD.sub(lambda x: MASK if rng.random() < mask_rate else x[0], text)


def student_loss(alpha: float, kind: str, temperature: float) -> Callable[[Any, Any], Any]:
    """Return the distillation loss. Its targets are the one-hot label and the teacher's logits."""

    def loss(targets: Any, logits: Any) -> Any:
        one_hot, teacher_logits = ops.split(targets, 2, axis=-1)
        hard = -ops.sum(one_hot * ops.log_softmax(logits), axis=-1)
        if kind == "mse":
            soft = ops.mean(ops.square(logits - teacher_logits), axis=-1)
        else:
            soft = soft_cross_entropy(teacher_logits, logits, temperature) * temperature**2
        return alpha * hard + (1 - alpha) * soft

    return loss


def encode_masked(tokenizer: Tokenizer, texts: Sequence[str]) -> tf.RaggedTensor:
    """Encode like `tokenizer.encode`, with the tokenizer's mask token for each `MASK`."""
    parts = tf.strings.split(tf.constant(texts, tf.string), MASK)
    ids = tokenizer.encode(parts.values)
    ids = tf.concat([ids, tf.fill([ids.nrows(), 1], tokenizer.mask)], axis=1)
    return parts.with_values(ids).merge_dims(1, 2)[:, :-1]

"""Learning from a teacher's logits, on texts that are varied as by Tang et al., 2019."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from hornwork.data.tokens import Tokenizer
from hornwork.flags.fields import Flags, flag
from hornwork.losses.soft_targets import soft_cross_entropy

# Stands for a masked word, since the teacher and the student each have their own token for one.
MASK = "\U0010fffd"
_WORD = re.compile(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]+")
_LONGEST_NGRAM = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distillation(Flags):
    teacher: str = flag("", "A finished run of this task, to learn from.", also_for=("resume",))
    alpha: float = flag(
        0.5, "With a teacher, the labels' share of the loss.", at_least=0, at_most=1
    )
    distill_loss: str = flag(
        "mse", "The rest: on the logits, or soft cross-entropy.", choices=("mse", "soft")
    )
    temperature: float = flag(2.0, "Of the soft cross-entropy.", above=0)
    augment_copies: int = flag(
        2, "Varied copies of each example for the teacher to label.", at_least=0, at_most=100
    )
    mask_rate: float = flag(0.1, "The share of a copy's words to mask.", at_least=0, at_most=1)
    ngram_rate: float = flag(
        0.25, "The share of copies that are cut to 1 to 5 words.", at_least=0, at_most=1
    )

    def vary(self, text: str, rng: np.random.Generator) -> str:
        words = list(_WORD.finditer(text))
        if words and rng.random() < self.ngram_rate:
            count = min(int(rng.integers(1, _LONGEST_NGRAM + 1)), len(words))
            first = rng.integers(len(words) - count + 1)
            text = text[words[first].start() : words[first + count - 1].end()]
        return _WORD.sub(lambda x: MASK if rng.random() < self.mask_rate else x[0], text)

    def student_loss(self) -> Callable[[Any, Any], Any]:
        """Its targets are the one-hot label followed by the teacher's logits."""

        def loss(targets: Any, logits: Any) -> Any:
            one_hot, taught = ops.split(targets, 2, axis=-1)
            hard = -ops.sum(one_hot * ops.log_softmax(logits), axis=-1)
            if self.distill_loss == "mse":
                soft = ops.mean(ops.square(logits - taught), axis=-1)
            else:
                soft = soft_cross_entropy(taught, logits, self.temperature) * self.temperature**2
            return self.alpha * hard + (1 - self.alpha) * soft

        return loss


def encode_masked(tokenizer: Tokenizer, texts: Sequence[str]) -> tf.RaggedTensor:
    """As `tokenizer.encode`, with its mask token for each `MASK`."""
    parts = tf.strings.split(tf.constant(texts, tf.string), MASK)
    ids = tokenizer.encode(parts.values)
    ids = tf.concat([ids, tf.fill([ids.nrows(), 1], tokenizer.mask)], axis=1)
    return parts.with_values(ids).merge_dims(1, 2)[:, :-1]

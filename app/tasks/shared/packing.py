"""Packing a text or a pair of texts into an encoder's inputs."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from hornwork.data.text.tokens import Tokenizer, rows_of
from hornwork.training.batching import padding


def pack(
    parts: Sequence[tf.RaggedTensor], tokenizer: Tokenizer, limit: int
) -> dict[str, tf.RaggedTensor]:
    """Add the start and end tokens, and truncate the longer part to fit `limit` tokens in all.

    keras-nlp's packer pads to a fixed length, and would make every SavedModel need tensorflow-text.
    """
    ends = tokenizer.ends_between if parts[1:] else 1
    room = limit - ends - len(parts)
    first = parts[0].row_lengths()
    others = sum((x.row_lengths() for x in parts[1:]), tf.zeros_like(first))
    first = tf.minimum(first, tf.maximum(room - others, (room + 1) // 2))
    start, end = (tf.fill([parts[0].nrows(), 1], x) for x in (tokenizer.start, tokenizer.end))
    pieces = [tf.concat([start, _first(parts[0], first), *[end] * ends], axis=1)]
    pieces += [tf.concat([_first(x, room - first), end], axis=1) for x in parts[1:]]
    ids = tf.concat(pieces, axis=1)
    segments = tf.concat([tf.zeros_like(x) + n for n, x in enumerate(pieces)], axis=1)
    return {"token_ids": ids, "segment_ids": segments, "padding_mask": tf.ones_like(ids)}


def _first(ids: tf.RaggedTensor, counts: tf.Tensor) -> tf.RaggedTensor:
    return tf.gather(ids, tf.ragged.range(tf.minimum(counts, ids.row_lengths())), batch_dims=1)


def dense(packed: dict[str, tf.RaggedTensor]) -> dict[str, tf.Tensor]:
    return {name: padding.dense(x) for name, x in packed.items()}


@dataclasses.dataclass(frozen=True)
class Packed:
    """Training examples that were packed beforehand."""

    inputs: dict[str, list[np.ndarray]]
    targets: Any
    mask_id: int

    @classmethod
    def of(cls, packed: dict[str, tf.RaggedTensor], targets: Any, tokenizer: Tokenizer) -> Self:
        return cls({name: rows_of(x) for name, x in packed.items()}, targets, tokenizer.mask)

    def __len__(self) -> int:
        return len(self.targets)

    def lengths(self) -> np.ndarray:
        return np.array([len(x) for x in self.inputs["token_ids"]])

    def batch(self, rows: np.ndarray, token_dropout: float, rng: np.random.Generator) -> dict:
        batch = {name: padding.pad([x[n] for n in rows]) for name, x in self.inputs.items()}
        for ids in (x for name, x in batch.items() if name.endswith("token_ids")):
            ids[:, 1:][rng.random(ids[:, 1:].shape) < token_dropout] = self.mask_id
        return batch

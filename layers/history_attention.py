"""Additive attention over each prefix of a sequence, by content and by position."""

from typing import Any

import keras
from keras import ops

from hornwork.layers.parts.multi_head import all_present, sequence_width, without_padding
from hornwork.ops import checks
from hornwork.ops.kernels.attention import Attention, attend
from hornwork.ops.kernels.pairs import ByKey
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class HistoryAttention(keras.Layer):
    """Pools each prefix of a sequence, as Deep Match to Rank does (Lyu et al., 2020).

        score[j] = tanh(x[j] @ kernel + positions[length − 1 − j]) · score_kernel
        output[t] = Σ softmax(score[0], …, score[t])[j] · x[j]

    x and the output are (batch, length, width), and memory is linear in the length. Positions count
    back from the last slot, so pad at the start. A Keras mask, or `mask` (batch, length), hides
    padding. A prefix that is all padding gives zeros.

    >>> pooled = HistoryAttention(units=8, max_length=50)(keras.ops.ones((2, 5, 3)))
    >>> tuple(pooled.shape)
    (2, 5, 3)

    Args:
        units: the width of the scoring network.
        max_length: the number of position embeddings. Older positions share the oldest one.
    """

    def __init__(self, units: int, max_length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = checks.integer("units", units)
        self.max_length = checks.integer("max_length", max_length)
        self.supports_masking = True

    def build(self, x_shape: Shape) -> None:
        self.kernel = self.add_weight((sequence_width("x", x_shape), self.units), name="kernel")
        self.positions = self.add_weight((self.max_length, self.units), "zeros", name="positions")
        self.score_kernel = self.add_weight((self.units, 1), name="score_kernel")

    def call(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        checks.shape("x", x.shape, (None, None, self.kernel.shape[0]))
        if mask is not None:
            checks.shape("mask", mask.shape, x.shape[:2])
        x, length = without_padding(x, mask), ops.shape(x)[1]
        ages = ops.minimum(length - 1 - ops.arange(length, dtype="int32"), self.max_length - 1)
        hidden = ops.tanh(ops.matmul(x, self.kernel) + ops.take(self.positions, ages, axis=0))
        scores = ops.matmul(ops.cast(hidden, "float32"), ops.cast(self.score_kernel, "float32"))
        # Cumulative sums would share one maximum, and lose a prefix whose scores are far below it.
        attention = Attention(
            queries=(ops.ones_like(scores)[:, None],),
            keys=(ByKey(scores[:, None]),),
            values=(ByKey(x[:, None]),),
            masks=(all_present(x, mask)[:, None, None],),
            causal_offset=0,
        )
        return ops.cast(attend(attention)[:, 0], self.compute_dtype)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "max_length": self.max_length}

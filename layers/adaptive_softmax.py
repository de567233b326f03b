"""A softmax over a large vocabulary, with less capacity for rarer words."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.ops import checks
from hornwork.ops.kernels.cross_entropy import linear_cross_entropy
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.masks import with_keras_mask
from hornwork.ops.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class AdaptiveSoftmax(keras.Layer):
    """The adaptive softmax (Grave et al., 2017), for classes numbered from the most frequent.

    `layer(x, labels)` returns each token's loss (...), in input order, without building a tokens ×
    classes array. A label out of range gives NaN, and a token that a Keras mask hides gives 0.
    `layer(x)` returns all log-probabilities (..., classes). Both are float32.

    >>> layer = AdaptiveSoftmax(10, cutoffs=[4, 8], div_value=2)
    >>> round(float(keras.ops.sum(keras.ops.exp(layer(keras.ops.ones((1, 16)))))), 4)
    1.0

    Args:
        num_classes: the number of classes.
        cutoffs: the first class of each tail cluster, in increasing order. Classes below the first
            cutoff are in the head. An empty list gives a plain softmax.
        div_value: tail n, from 0, sees x projected to ⌊width / div_value^(n + 1)⌋, at least 1.
        head_bias: give the head a bias.
    """

    def __init__(
        self,
        num_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        **kwargs: Any,
    ) -> None:
        # Autocasting would round labels that come as floats.
        super().__init__(**{**kwargs, "autocast": False})
        self.num_classes = checks.integer("num_classes", num_classes)
        firsts = checks.numbers("cutoffs", cutoffs)
        edges = itertools.pairwise([0, *firsts, num_classes])
        if any(first % 1 or first >= end for first, end in edges):
            checks.refuse("cutoffs", f"increasing integers between 0 and {num_classes}", cutoffs)
        self.cutoffs = [int(first) for first in firsts]
        self.div_value = checks.number("div_value", div_value, at_least=1)
        self.use_head_bias = checks.boolean("head_bias", head_bias)
        self.supports_masking = True

    def build(self, x_shape: Shape) -> None:
        width = checks.integer("x.shape[-1]", x_shape[-1])
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: width})
        edges = [*self.cutoffs, self.num_classes]
        self.head_kernel = self.add_weight(
            (width, edges[0] + len(self.cutoffs)), name="head_kernel"
        )
        if self.use_head_bias:
            self.head_bias = self.add_weight(self.head_kernel.shape[1:], "zeros", name="head_bias")
        self.tail_projections, self.tail_kernels = [], []
        for n, (first, end) in enumerate(itertools.pairwise(edges)):
            depth = max(int(width // self.div_value ** (n + 1)), 1)
            self.tail_projections.append(
                self.add_weight((width, depth), name=f"tail{n}_projection")
            )
            self.tail_kernels.append(self.add_weight((depth, end - first), name=f"tail{n}_kernel"))

    def call(
        self,
        x: Tensor,
        labels: Tensor | None = None,
        x_mask: Tensor | None = None,
    ) -> Tensor:
        leading = ops.shape(x)[:-1]
        rows = self._cast(ops.reshape(x, (-1, x.shape[-1])))
        if labels is None:
            return ops.reshape(self._log_probabilities(rows), (*leading, self.num_classes))
        ids, is_valid = class_ids(labels, x.shape[:-1], self.num_classes)
        is_present = ops.ones_like(is_valid) if x_mask is None else ops.cast(x_mask, "bool")
        losses = self._token_losses(rows, ops.reshape(ids, (-1,)), ops.reshape(is_present, (-1,)))
        losses = nan_unless(is_valid | ~is_present, ops.reshape(losses, leading))
        return losses if x_mask is None else with_keras_mask(losses, is_present)

    def _cast(self, x: Tensor) -> Tensor:
        return ops.cast(x, self.compute_dtype)

    def _head(self) -> Linear:
        bias = ops.cast(self.head_bias, "float32") if self.use_head_bias else None
        return Linear(self._cast(self.head_kernel), bias)

    def _tail(self, rows: Tensor, n: int) -> tuple[Tensor, Linear]:
        projected = ops.matmul(rows, self._cast(self.tail_projections[n]))
        return projected, Linear(self._cast(self.tail_kernels[n]))

    def _log_probabilities(self, rows: Tensor) -> Tensor:
        head = ops.log_softmax(self._head().logits(rows))
        shortlist = head.shape[1] - len(self.cutoffs)
        parts = [head[:, :shortlist]]
        for n in range(len(self.cutoffs)):
            projected, linear = self._tail(rows, n)
            tail = ops.log_softmax(linear.logits(projected))
            parts.append(head[:, shortlist + n, None] + tail)
        return ops.concatenate(parts, axis=1)

    def _token_losses(self, rows: Tensor, ids: Tensor, is_present: Tensor) -> Tensor:
        head_ids, losses = ids, 0.0
        for n, (first, end) in enumerate(itertools.pairwise([*self.cutoffs, self.num_classes])):
            in_tail = is_present & (ids >= first) & (ids < end)
            head_ids = ops.where(ids >= first, self.cutoffs[0] + n, head_ids)
            tail_ids = ops.where(in_tail, ids - first, 0)
            losses = losses + linear_cross_entropy(*self._tail(rows, n), tail_ids, in_tail)
        return losses + linear_cross_entropy(rows, self._head(), head_ids, is_present)

    def compute_output_spec(
        self, x: Tensor, labels: Tensor | None = None, x_mask: Tensor | None = None
    ) -> keras.KerasTensor:
        classes = (self.num_classes,) if labels is None else ()
        return keras.KerasTensor((*x.shape[:-1], *classes), "float32")

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_classes": self.num_classes,
            "cutoffs": list(self.cutoffs),
            "div_value": self.div_value,
            "head_bias": self.use_head_bias,
        }

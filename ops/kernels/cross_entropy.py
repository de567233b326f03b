"""The cross-entropy of a linear layer's logits, by the path that suits its size and its device."""

import functools

from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.kernels import row_tiles, sizes, tiles
from hornwork.ops.kernels.class_tiles import LogitSums, logit_sums
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.types import Tensor


def linear_cross_entropy(
    x: Tensor, linear: Linear, labels: Tensor, is_wanted: Tensor, smoothing: float = 0.0
) -> Tensor:
    """Return the cross-entropy of the rows of x (rows, width) that `is_wanted` marks, or 0."""
    x = tiles.masked(x, is_wanted[:, None])
    if sharding.vocabulary_shards(linear.classes) > 1 and not sizes.few_classes(linear.classes):
        losses = _with_split_vocabulary(x, linear, labels, smoothing)
    else:
        kernel = functools.partial(_on_one_device, smoothing=smoothing)
        arguments = x, linear, labels, is_wanted
        losses = sharding.per_device(kernel, arguments, ("b", linear, "b", "b"), "b")
    return tiles.masked(losses, is_wanted)


def _on_one_device(
    x: Tensor, linear: Linear, labels: Tensor, is_wanted: Tensor, smoothing: float
) -> Tensor:
    rows, width = x.shape
    if sizes.few_classes(linear.classes) or sizes.logits_fit(rows, linear.classes, width):
        logits = linear.logits(x)
        losses = native.cross_entropy(logits, labels)
        if smoothing:
            losses = losses + smoothing * row_tiles.label_above_mean(logits, labels)[:, 0]
        return losses
    if sizes.tokens_in_tile(linear.classes, width) < width:
        return _losses(logit_sums(x, linear, labels, smoothing > 0), linear.classes, smoothing)
    return row_tiles.cross_entropy(x, linear, labels, is_wanted, smoothing)


def _with_split_vocabulary(x: Tensor, linear: Linear, labels: Tensor, smoothing: float) -> Tensor:
    """Return the losses with the classes sharded over the model axes (Shoeybi et al., 2019)."""

    def on_device(x: Tensor, share: Linear, labels: Tensor, first: Tensor) -> LogitSums:
        return LogitSums(*(y[None] for y in logit_sums(x, share, labels - first, smoothing > 0)))

    shards = sharding.vocabulary_shards(linear.classes)
    parts = sharding.per_device(
        on_device,
        (x, linear, labels, ops.arange(shards, dtype="int32") * (linear.classes // shards)),
        ("b", linear.with_weights(linear.axes, "v"), "b", "v"),
        LogitSums("vb", "vb", "vb"),
    )
    sums = LogitSums(ops.logsumexp(parts[0], axis=0), *(ops.sum(y, axis=0) for y in parts[1:]))
    return _losses(sums, linear.classes, smoothing)


def _losses(sums: LogitSums, classes: int, smoothing: float) -> Tensor:
    return sums.log_sum_exp - (1 - smoothing) * sums.of_label - smoothing / classes * sums.total

"""The cross-entropy of a linear layer's logits, by the path that suits its size and its device."""

import functools
from typing import NamedTuple

from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.kernels import row_tiles, sizes, tiles
from hornwork.ops.kernels.class_tiles import LogitSums, logit_sums, logit_sums_on_chip
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.kernels.triton import trial
from hornwork.ops.types import Tensor


class _Head(NamedTuple):
    x: Tensor
    linear: Linear
    labels: Tensor
    is_wanted: Tensor
    smoothing: float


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
    problem = _Head(x, linear, labels, is_wanted, smoothing)
    return trial.faster_of(_on_chip, _in_tiles, problem, _sample)(problem)


def _in_tiles(head: _Head) -> Tensor:
    x, linear, labels, is_wanted, smoothing = head
    if sizes.tokens_in_tile(linear.classes, x.shape[1]) >= x.shape[1]:
        return row_tiles.cross_entropy(*head)
    losses = _losses(logit_sums(x, linear, labels, smoothing > 0), linear.classes, smoothing)
    return tiles.masked(losses, is_wanted)


def _on_chip(head: _Head) -> Tensor:
    x, linear, labels, is_wanted, smoothing = head
    sums = logit_sums_on_chip(x, linear, labels, smoothing > 0)
    return tiles.masked(_losses(sums, linear.classes, smoothing), is_wanted)


def _sample(head: _Head) -> _Head:
    (rows, width), linear = head.x.shape, head.linear
    classes = trial.classes_to_try(linear.classes, width)
    shape = (classes, width) if linear.is_embedding else (width, classes)
    # Logits with a spread of 4 give the softmax as large a part of the gradient as the label has.
    kernel = trial.random_like(linear.kernel, 1, shape) * (4 * (shape[1] / width) ** 0.25)
    bias = None if linear.bias is None else trial.random_like(linear.bias, 2, (classes, 1))[:, 0]
    linear = Linear(kernel, bias, linear.is_embedding)
    labels = trial.random_like(head.labels, 3) % classes
    return _Head(
        trial.random_like(head.x, 0), linear, labels, ops.ones(rows, "bool"), head.smoothing
    )


def _with_split_vocabulary(x: Tensor, linear: Linear, labels: Tensor, smoothing: float) -> Tensor:
    """Return the losses with the classes sharded over the model axes (Shoeybi et al., 2019)."""

    def on_device(x: Tensor, share: Linear, labels: Tensor, first: Tensor) -> LogitSums:
        head = _Head(x, share, labels - first, ops.ones_like(labels, "bool"), smoothing)
        is_on_chip = trial.faster_of(_on_chip, _in_tiles, head, _sample) is _on_chip
        sums = (logit_sums_on_chip if is_on_chip else logit_sums)(*head[:3], smoothing > 0)
        return LogitSums(*(y[None] for y in sums))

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

"""The cross-entropy of a linear layer's logits, over tiles of classes.

Each tile computes its whole slice of the kernel's gradient, and writes it once. The backward pass
recomputes the logits, which takes four matmuls where the dense form takes three. On a GPU this is
still faster for a large kernel, because every tile of rows would read and write the whole gradient.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import sizes, tiles, triton
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.kernels.tiles import LOWEST, Tile, Tiling
from hornwork.ops.types import Index, Tensor


class LogitSums(NamedTuple):
    """What a cross-entropy needs of each row's logits. Each is (rows,)."""

    log_sum_exp: Tensor
    of_label: Tensor  # 0 where the label is not among the classes.
    total: Tensor  # For label smoothing.


class _Problem(NamedTuple):
    x: Tensor
    linear: Linear
    labels: Tensor
    needs_total: bool

    def tiling(self) -> Tiling:
        limit = sizes.classes_in_tile(ops.shape(self.x)[0], self.x.shape[1], sizes.CENTER_TILE)
        return sizes.tiling(self.linear.classes, limit)

    def is_label(self, tile: Tile) -> Tensor:
        return tiles.all_of(ops.equal(self.labels[:, None], tile.positions()), tile.is_new())


def logit_sums(x: Tensor, linear: Linear, labels: Tensor, needs_total: bool) -> LogitSums:
    """Summarize the logits of x (rows, width). Without `needs_total`, the total is left at 0."""
    return LogitSums(*with_backward(_forward, _backward, _Problem(x, linear, labels, needs_total)))


def logit_sums_on_chip(x: Tensor, linear: Linear, labels: Tensor, needs_total: bool) -> LogitSums:
    """Return what `logit_sums` does, by the Triton kernel."""
    kernel = triton.kernel("cross_entropy")

    def forward(problem: _Problem) -> tuple:
        others, _ = kernel.forward(kernel.Softmax(*problem))
        is_own = (problem.labels >= 0) & (problem.labels < problem.linear.classes)
        log_sum_exp = ops.logaddexp(others.log_sum_exp, ops.where(is_own, others.of_label, LOWEST))
        return log_sum_exp, others.of_label, others.total + others.of_label * problem.needs_total

    def backward(problem: _Problem, outputs: Sequence, cotangents: Sequence) -> _Problem:
        if native.is_differentiating_backward():
            return _backward(problem, outputs, cotangents)
        (log_sum_exp, of_label, _), (d_log_sum_exp, d_label, d_total) = outputs, cotangents
        d_total = d_total * problem.needs_total
        d_label = (
            d_label + d_total + d_log_sum_exp * ops.exp(ops.minimum(of_label - log_sum_exp, 0))
        )
        d_x, *d_weights = kernel.backward(
            kernel.Softmax(*problem), log_sum_exp, (d_log_sum_exp, d_total, d_label)
        )
        return problem._replace(x=d_x, linear=problem.linear.with_weights(*d_weights))

    return LogitSums(*with_backward(forward, backward, _Problem(x, linear, labels, needs_total)))


def _forward(problem: _Problem) -> tuple:
    tiling = problem.tiling()

    def add_tile(index: Index, running: tuple) -> tuple:
        peak, powers, of_label, total = running
        tile = tiling.tile(index)
        logits = problem.linear.part(tile).logits(problem.x)
        of_label = of_label + ops.sum(tiles.masked(logits, problem.is_label(tile)), axis=1)
        if problem.needs_total:
            total = total + ops.sum(tiles.masked(logits, tile.is_new()), axis=1)
        logits = tiles.masked(logits, tile.is_new(), -math.inf)
        return *native.add_exponentials(peak, powers, logits, axis=1), of_label, total

    zeros = ops.zeros_like(problem.labels, "float32")
    peak, powers, *others = native.loop(tiling.count, add_tile, (zeros + LOWEST, *[zeros] * 3))
    return peak + ops.log(powers), *others


def _backward(
    problem: _Problem, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> _Problem:
    (x, linear, *_), tiling = problem, problem.tiling()
    log_sum_exp = outputs[0][:, None]
    d_log_sum_exp, d_label, d_total = (cotangent[:, None] for cotangent in cotangents)

    def add_tile(index: Index, sums: tuple) -> tuple:
        tile = tiling.tile_from_the_end(index)
        part = linear.part(tile)
        logits = part.logits(x)
        logits -= log_sum_exp
        d_logits = native.exp(logits)
        d_logits *= d_log_sum_exp
        d_logits += ops.where(problem.is_label(tile), d_label, 0.0)
        if problem.needs_total:
            d_logits += d_total
        d_x, d_kernel, d_bias = part.gradients(x, tiles.masked(d_logits, tile.is_new()))
        return (
            sums[0] + d_x,
            tiles.write(sums[1], {linear.class_axis: tile}, d_kernel),
            sums[2] if d_bias is None else tiles.write(sums[2], {0: tile}, d_bias),
        )

    shapes = ops.shape(x), linear.kernel.shape, (linear.classes,)
    start = tuple(ops.zeros(shape, "float32") for shape in shapes)
    d_x, d_kernel, d_bias = native.loop(tiling.count, add_tile, start)
    return problem._replace(x=d_x, linear=linear.with_weights(d_kernel, d_bias))

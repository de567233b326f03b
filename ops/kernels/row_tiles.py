"""The cross-entropy of a linear layer's logits, over tiles of rows.

Recomputing the logits in the backward pass would take four products where the dense form
takes three. So the forward pass also takes the gradients of the summed loss, as Liger Kernel does
(Hsu et al., 2024). The backward pass only scales those, unless the rows' cotangents differ.
"""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import sizes, tiles
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.kernels.tiles import Tile, Tiling
from hornwork.ops.labels import nan_unless
from hornwork.ops.types import Index, Tensor

# The cotangent that the forward pass assumes. At 1, a rare class's gradient would vanish in
# float16.
_ASSUMED = 2.0**14


class _Rows(NamedTuple):
    """Rows sorted so that those that count come first. `wanted` is how many count."""

    x: Tensor
    linear: Linear
    labels: Tensor
    wanted: Tensor
    smoothing: float
    looks_ahead: bool

    def tiling(self) -> tuple[Tiling, Index]:
        """Return the tiling of the rows, and how many tiles hold rows that count."""
        limit = sizes.tokens_in_tile(self.linear.classes, self.x.shape[1])
        tiling = sizes.tiling(ops.shape(self.x)[0], limit)
        return tiling, (self.wanted + tiling.size - 1) // tiles.larger(tiling.size, 1)

    def counted(self, tile: Tile, values: Tensor) -> Tensor:
        """Zero `values` (rows, 1) for rows that do not count, or that an earlier tile covered."""
        counts: Tensor = tiles.all_of(tile.is_new(), tile.positions() < self.wanted)
        return tiles.masked(values, counts[:, None])


class _Sums(NamedTuple):
    losses: Tensor
    d_x: Tensor
    d_kernel: Tensor
    d_bias: Tensor


def cross_entropy(
    x: Tensor, linear: Linear, labels: Tensor, is_wanted: Tensor, smoothing: float
) -> Tensor:
    """Return the cross-entropy of the `is_wanted` rows of x (rows, width). Others cost nothing."""
    linear = linear._replace(kernel=ops.cast(linear.kernel, x.dtype))
    order = ops.argsort(ops.cast(~is_wanted, "int32"))
    count = ops.sum(ops.cast(is_wanted, "int32"))
    x, labels = ops.take(x, order, axis=0), ops.take(labels, order)
    rows = _Rows(x, linear, labels, count, smoothing, native.may_differentiate(x, linear.kernel))
    return ops.take(with_backward(_forward, _backward, rows)[0][:, 0], ops.argsort(order))


def _of_labels(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.take_along_axis(logits, labels[:, None], axis=1)


def label_above_mean(logits: Tensor, labels: Tensor) -> Tensor:
    return _of_labels(logits, labels) - ops.mean(logits, axis=1, keepdims=True)


def _forward(rows: _Rows) -> tuple:
    """Return the losses, a sentinel 1, and any precomputed gradients.

    Only a second derivative gives the sentinel a cotangent.
    """
    zeros = _zeros(rows, rows.looks_ahead)
    cotangents = zeros.losses + _ASSUMED if rows.looks_ahead else None
    losses, *gradients = _add_tiles(rows, cotangents, zeros, rows.tiling()[1])
    return losses, ops.ones((), "float32"), *gradients


def _backward(rows: _Rows, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> _Rows:
    (tiling, count), (losses, one, *ahead), d_losses = rows.tiling(), outputs, cotangents[0]
    if rows.looks_ahead and not native.is_differentiating_backward():
        # A second derivative through these sums would be wrong, so it is NaN.
        d_losses = d_losses * nan_unless(ops.equal(cotangents[1], 0), one)
        first = ops.sum(d_losses[:1])
        is_even = ops.all(ops.equal(rows.counted(Tile(0, tiling.length), d_losses - first), 0))
        factor, count = ops.where(is_even, first / _ASSUMED, 0.0), ops.where(is_even, 0, count)
        start = _Sums(ops.zeros_like(losses), *(x * factor for x in ahead))
    else:
        start = _zeros(rows, with_gradients=True)
    _, d_x, d_kernel, d_bias = _add_tiles(rows, d_losses, start, count)
    return rows._replace(x=d_x, linear=rows.linear.with_weights(d_kernel, d_bias))


def _zeros(rows: _Rows, with_gradients: bool) -> _Sums:
    shapes = [ops.shape(rows.x), rows.linear.kernel.shape, (rows.linear.classes,)]
    shapes = [(ops.shape(rows.x)[0], 1), *(shapes if with_gradients else [()] * 3)]
    return _Sums(*(ops.zeros(shape, "float32") for shape in shapes))


def _add_tiles(rows: _Rows, cotangents: Tensor | None, start: _Sums, count: Index) -> _Sums:
    """Add the losses of `count` tiles, and their gradients if there are `cotangents`."""
    (tiling, _), linear = rows.tiling(), rows.linear

    def add_tile(index: Index, sums: _Sums) -> _Sums:
        tile = tiling.tile(index)
        x, labels = (tiles.read(x, {0: tile}) for x in (rows.x, rows.labels))
        logits = linear.logits(x)
        peak = ops.max(ops.stop_gradient(logits), axis=1, keepdims=True)
        losses = peak - _of_labels(logits, labels)
        if rows.smoothing:
            losses += rows.smoothing * label_above_mean(logits, labels)
        logits -= peak
        powers = native.exp(logits)
        total = ops.sum(powers, axis=1, keepdims=True)
        losses = rows.counted(tile, losses + ops.log(total))
        sums = sums._replace(losses=tiles.add(sums.losses, {0: tile}, losses))
        if cotangents is None:
            return sums
        d_losses = rows.counted(tile, tiles.read(cotangents, {0: tile}))
        powers *= d_losses / total
        d_logits = _less_targets(powers, labels, d_losses, rows.smoothing)
        return _add_gradients(sums, linear, tile, x, d_logits)

    return native.loop(count, add_tile, start)


def _less_targets(shares: Tensor, labels: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    rows, classes = ops.shape(shares)
    if smoothing:
        shares -= weights * (smoothing / classes)
    places = ops.arange(rows, dtype="int32") * classes + labels
    flat = native.add_rows(ops.reshape(shares, (-1,)), places, weights[:, 0] * (smoothing - 1))
    return ops.reshape(flat, (rows, classes))


def _add_gradients(sums: _Sums, linear: Linear, tile: Tile, x: Tensor, d_logits: Tensor) -> _Sums:
    d_x, own_d_kernel, d_bias = linear.gradients(x, d_logits)
    d_kernel = sums.d_kernel
    d_kernel += own_d_kernel
    d_bias = sums.d_bias if d_bias is None else sums.d_bias + d_bias
    return _Sums(sums.losses, tiles.add(sums.d_x, {0: tile}, d_x), d_kernel, d_bias)

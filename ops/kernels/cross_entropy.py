"""The cross-entropy of a linear layer's logits, which are never held whole."""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import sizes, tiles
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.kernels.tiles import Tile, Tiling
from hornwork.ops.types import Index, Tensor


def _is_label(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.equal(labels[..., None], ops.arange(logits.shape[-1], dtype="int32"))


class _Rows(NamedTuple):
    """Examples in an order that puts the `wanted` ones first."""

    x: Tensor
    kernel: Tensor
    labels: Tensor
    wanted: Tensor

    def tiling(self) -> tuple[Tiling, Index]:
        """The tiles of rows, and how many of them hold wanted rows."""
        classes = self.kernel.shape[1]
        limit = sizes.rows_in_tile(classes, on_cpu=sizes.LOGITS_IN_TILE // classes)
        tiling = Tiling(ops.shape(self.x)[0], limit)
        return tiling, (self.wanted + tiling.size - 1) // tiles.larger(tiling.size, 1)

    def read(self, tile: Tile) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A tile's inputs, logits and labels, and which of its rows count."""
        x = tiles.read(self.x, {0: tile})
        labels = tiles.read(self.labels, {0: tile})
        counts = tiles.all_of(tile.is_new(), tile.positions() < self.wanted)
        return x, native.product("rd,dc->rc", x, self.kernel), labels, counts


def linear_cross_entropy(x: Tensor, kernel: Tensor, labels: Tensor, is_wanted: Tensor) -> Tensor:
    """The cross-entropy of `x @ kernel` for the wanted rows of x (rows, width), and 0 for the rest.

    With many classes, the rows go through in tiles, and tiles with no wanted row cost nothing.
    """
    if sizes.few_classes(kernel.shape[1]):
        logits = native.product("rd,dc->rc", x, kernel)
        return ops.where(is_wanted, native.cross_entropy(logits, labels), 0.0)
    order = ops.argsort(ops.cast(~is_wanted, "int32"))
    wanted = ops.sum(ops.cast(is_wanted, "int32"))
    rows = _Rows(ops.take(x, order, axis=0), kernel, ops.take(labels, order), wanted)
    return ops.take(with_backward(_forward, _backward, rows)[0][:, 0], ops.argsort(order))


def _forward(rows: _Rows) -> tuple[Tensor]:
    tiling, count = rows.tiling()

    def add_tile(index: Index, losses: Tensor) -> Tensor:
        tile = tiling.tile(index)
        _, logits, labels, counts = rows.read(tile)
        part = ops.where(counts, native.cross_entropy(logits, labels), 0.0)
        return tiles.add(losses, {0: tile}, part[:, None])

    return (native.loop(count, add_tile, ops.zeros((tiling.length, 1), "float32")),)


def _backward(rows: _Rows, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> _Rows:
    tiling, count = rows.tiling()

    def add_tile(index: Index, sums: tuple) -> tuple:
        tile = tiling.tile(index)
        x, logits, labels, counts = rows.read(tile)
        d_losses = ops.where(counts[:, None], tiles.read(cotangents[0], {0: tile}), 0.0)
        d_logits = (ops.softmax(logits) - ops.cast(_is_label(logits, labels), "float32")) * d_losses
        d_logits = ops.cast(d_logits, x.dtype)
        d_x = native.product("rc,dc->rd", d_logits, rows.kernel)
        return tiles.add(sums[0], {0: tile}, d_x), sums[1] + native.product(
            "rd,rc->dc", x, d_logits
        )

    start = ops.zeros_like(rows.x, "float32"), ops.zeros_like(rows.kernel, "float32")
    d_x, d_kernel = native.loop(count, add_tile, start)
    return rows._replace(x=d_x, kernel=d_kernel)

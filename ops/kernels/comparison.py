"""Embeddings against many class centers, tile by tile.

A tile is (classes, batch), and the embeddings' gradient (width, batch), so that no product needs a
tile transposed. On a CPU, XLA would copy it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.kernels import cosines, sizes, tiles, triton
from hornwork.ops.kernels.cosines import Negatives
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.kernels.linear import Linear
from hornwork.ops.kernels.tiles import LOWEST, Tile, Tiling
from hornwork.ops.kernels.triton import trial
from hornwork.ops.types import Index, Tensor


class Comparison(NamedTuple):
    """Embeddings against centers.

    Attributes:
        embeddings: (batch, width), of unit length.
        centers: float32, of any norm.
        labels: (batch,) int32.
        needs_total: if false, the negatives' `total` may be left at 0.
        used_classes: if given, each device uses only its first `used_classes` classes.
    """

    embeddings: Tensor
    centers: Tensor
    labels: Tensor
    scale: float
    sub_centers: int
    needs_total: bool
    used_classes: Tensor | None = None

    @property
    def classes(self) -> Index:
        return ops.shape(self.centers)[0] // self.sub_centers

    def rows(self, tile: Tile) -> tiles.Window:
        return {0: Tile(tile.start * self.sub_centers, tile.size * self.sub_centers)}

    def counted(self, tile: Tile) -> Tensor | None:
        """Mark the tile's classes that are in the softmax and in no earlier tile."""
        is_used = None if self.used_classes is None else tile.positions() < self.used_classes
        return tiles.all_of(tile.is_new(), is_used)

    def tiling(self) -> Tiling:
        # Without XLA, each tile also costs its operations' dispatch.
        on_cpu = sizes.CENTER_TILE * (1 if native.in_xla() else 2)
        batch, width = ops.shape(self.embeddings)[0], self.embeddings.shape[1]
        rows = sizes.classes_in_tile(batch, width, on_cpu)
        return sizes.tiling(self.classes, tiles.larger(rows // self.sub_centers, 1))

    def own_rows(self) -> Tensor:
        # On a shard, most labels are of other shards' classes.
        return cosines.class_rows(ops.clip(self.labels, 0, self.classes - 1), self.sub_centers)

    def own_centers(self) -> Tensor:
        return ops.take(self.centers, self.own_rows(), axis=0)


def compare(comparison: Comparison, dtype: str) -> tuple[Tensor, Negatives]:
    """Return each label's cosine, and the summary of the other classes by products in `dtype`.

    On a JAX mesh this is Partial FC (An et al., 2022). Each device compares the global batch with
    its own equal shard of the centers, and only the results for each example are exchanged.
    """
    if (devices := sharding.device_count()) == 1:
        return _compare_share(comparison, dtype)

    def on_device(share: Comparison, first: Tensor) -> tuple[Tensor, Negatives]:
        labels = share.labels - first
        own_cosine, negatives = _compare_share(share._replace(labels=labels), dtype)
        own_cosine = ops.where((labels >= 0) & (labels < share.classes), own_cosine, 0.0)
        return own_cosine[None], Negatives(*(x[None] for x in negatives))

    firsts = ops.arange(devices, dtype="int32") * (comparison.classes // devices)
    own_cosines, parts = sharding.per_device(
        on_device,
        (comparison, firsts),
        (comparison._replace(centers="c", used_classes="c"), "c"),
        ("c", Negatives("c", "c", "c")),
    )
    return ops.sum(own_cosines, axis=0), Negatives(
        ops.logsumexp(parts.log_sum_exp, axis=0),
        ops.sum(parts.total, axis=0),
        ops.max(ops.stop_gradient(parts.best), axis=0),
    )


def _compare_share(comparison: Comparison, dtype: str) -> tuple[Tensor, Negatives]:
    units = comparison.embeddings
    own_centers, negatives = _summarize(comparison._replace(embeddings=ops.cast(units, dtype)))
    own_cosines = ops.sum(cosines.unit_length(own_centers) * units[:, None], axis=-1)
    return ops.max(own_cosines, axis=-1), negatives


def _summarize(comparison: Comparison) -> tuple[Tensor, Negatives]:
    """Return each label's centers (batch, sub_centers, width), and the negatives' summary."""
    (batch, width), rows = ops.shape(comparison.embeddings), comparison.centers.shape[0]
    if sizes.few_classes(rows) or sizes.logits_fit(batch, rows, width):
        return comparison.own_centers(), _summarize_densely(comparison)
    path = _in_tiles
    if comparison.sub_centers == 1:
        # The labels' centers, or the whole total, would hide the softmax's part of the gradient.
        def compared(outputs: tuple[Tensor, Negatives]) -> tuple:
            return outputs[1].log_sum_exp, outputs[1].total * (comparison.scale / rows)

        path = trial.faster_of(_on_chip, _in_tiles, comparison, _sample, compared)
    return path(comparison)


def _in_tiles(comparison: Comparison) -> tuple[Tensor, Negatives]:
    # Taken outside the kernel, the labels' centers would bring a second gradient of all centers.
    own_centers, *negatives = with_backward(_forward, _backward, comparison)
    return own_centers, Negatives(*negatives)


def _on_chip(comparison: Comparison) -> tuple[Tensor, Negatives]:
    kernel, scale = triton.kernel("cross_entropy"), comparison.scale

    def softmax(x: Comparison) -> Any:
        centers = Linear(x.centers, is_embedding=True)
        return kernel.Softmax(x.embeddings, centers, x.labels, x.needs_total, scale, x.used_classes)

    def forward(x: Comparison) -> tuple:
        sums, factors = kernel.forward(softmax(x))
        return x.own_centers(), sums.log_sum_exp, sums.total / scale, sums.best / scale, factors

    def backward(x: Comparison, outputs: Sequence, cotangents: Sequence) -> Comparison:
        if native.is_differentiating_backward():
            return _backward(x, outputs[:4], cotangents[:4])
        d_own_centers, d_log_sum_exp, d_total, *_ = cotangents
        by_row = d_log_sum_exp, d_total * (x.needs_total / scale), ops.zeros_like(d_total)
        d_embeddings, d_centers, _ = kernel.backward(softmax(x), outputs[1], by_row, outputs[4])
        d_centers = native.add_rows(d_centers, x.own_rows(), d_own_centers)
        return x._replace(embeddings=d_embeddings, centers=d_centers)

    own_centers, *negatives, _ = with_backward(forward, backward, comparison)
    return own_centers, Negatives(*negatives)


def _sample(comparison: Comparison) -> Comparison:
    embeddings, centers, labels, *_, used = comparison
    classes = trial.classes_to_try(*centers.shape)
    return comparison._replace(
        embeddings=ops.cast(
            cosines.unit_length(trial.random_like(embeddings, 0)), embeddings.dtype
        ),
        centers=trial.random_like(centers, 1, (classes, centers.shape[1])),
        labels=trial.random_like(labels, 2) % classes,
        used_classes=None if used is None else ops.full(used.shape, classes - 1, "int32"),
    )


def _summarize_densely(comparison: Comparison) -> Negatives:
    embeddings, classes = comparison.embeddings, Tile(0, comparison.classes)
    centers = ops.cast(cosines.unit_length(comparison.centers), embeddings.dtype)
    by_row = native.product("bd,cd->bc", embeddings, centers)
    differs = ops.not_equal(classes.positions(), comparison.labels[:, None])
    is_negative = tiles.all_of(differs, comparison.counted(classes))
    by_class = cosines.best_of(by_row, comparison.sub_centers)
    return cosines.summarize(by_class, is_negative, comparison.scale)


def _logits(comparison: Comparison, tile: Tile, scaled_centers: Tensor) -> tuple[Tensor, Tensor]:
    """Return scale · cosine by class, with −inf for all but the negatives; and by center row."""
    embeddings = comparison.embeddings
    logits = by_row = native.product("cd,bd->cb", scaled_centers, embeddings)
    if comparison.sub_centers > 1:
        by_row = ops.reshape(by_row, (tile.size, comparison.sub_centers, ops.shape(embeddings)[0]))
        logits = ops.copy(ops.max(by_row, axis=1))  # A second derivative keeps the original.
    if (counted := comparison.counted(tile)) is not None:
        logits += ops.where(counted, 0.0, -math.inf)[:, None]
    return native.hide(logits, comparison.labels - tile.start), by_row


def _scaling(comparison: Comparison) -> Callable[[Tile], tuple[Tensor, Tensor]]:
    """Return a function from a tile to its centers rescaled to norm `scale`, and the factors."""

    def factors_of(centers: Tensor) -> Tensor:
        return cosines.inverse_norm(centers) * comparison.scale

    # XLA needs no scratch for all the norms at once, and both passes then share them.
    all_factors = factors_of(comparison.centers) if native.in_xla() else None

    def scaled(tile: Tile) -> tuple[Tensor, Tensor]:
        rows = comparison.rows(tile)
        centers = tiles.read(comparison.centers, rows)
        factors = factors_of(centers) if all_factors is None else tiles.read(all_factors, rows)
        return centers * factors, factors

    return scaled


def _forward(comparison: Comparison) -> tuple:
    tiling, scale, scaled = comparison.tiling(), comparison.scale, _scaling(comparison)

    def add_tile(index: Index, running: tuple) -> tuple:
        peak, powers, total = running
        tile = tiling.tile(index)
        logits, _ = _logits(comparison, tile, scaled(tile)[0])
        if comparison.needs_total:
            total = total + ops.sum(ops.where(logits > -math.inf, logits, 0.0), axis=0)
        return *native.add_exponentials(peak, powers, logits, axis=0), total

    zeros = ops.zeros_like(comparison.labels, "float32")
    peak, powers, total = native.loop(tiling.count, add_tile, (zeros + LOWEST, zeros, zeros))
    log_sum_exp = peak + ops.log(ops.maximum(powers, 0.5))  # At least 1, unless there is none.
    return comparison.own_centers(), log_sum_exp, total / scale, peak / scale


def _backward(
    comparison: Comparison, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> Comparison:
    log_sum_exp, (d_own_centers, d_log_sum_exp, d_total, _) = outputs[1], cotangents
    embeddings, scale, tiling = comparison.embeddings, comparison.scale, comparison.tiling()
    scaled = _scaling(comparison)

    def add_tile(index: Index, sums: tuple) -> tuple:
        tile = tiling.tile_from_the_end(index)
        centers, factors = scaled(tile)
        logits, by_row = _logits(comparison, tile, centers)
        is_negative = logits > -math.inf if comparison.needs_total else None
        logits -= log_sum_exp
        d_logits = native.exp(logits)
        d_logits *= d_log_sum_exp
        if is_negative is not None:
            d_logits += ops.where(is_negative, d_total / scale, 0.0)
        if comparison.sub_centers > 1:
            d_logits = _to_best_rows(d_logits, by_row)

        rounded = ops.cast(d_logits, embeddings.dtype)
        d_embeddings = native.product("cd,cb->db", centers, rounded)
        d_scaled = native.barrier(native.product("cb,bd->cd", rounded, embeddings))
        # Both pairs give the gradient's part along each center. On a GPU, XLA sums the first
        # while it makes `d_logits`, which saves a pass through memory.
        is_fused = native.in_xla() and native.on_gpu()
        outward = (
            d_logits * ops.reshape(by_row, ops.shape(d_logits)) if is_fused else d_scaled * centers
        )
        d_centers = centers * (ops.sum(outward, axis=-1, keepdims=True) / -(scale**2))
        d_centers += d_scaled
        d_centers *= factors
        return sums[0] + d_embeddings, tiles.write(sums[1], comparison.rows(tile), d_centers)

    start = ops.zeros(ops.shape(embeddings)[::-1], "float32"), ops.zeros_like(comparison.centers)
    d_embeddings, d_centers = native.loop(tiling.count, add_tile, start)
    d_centers = native.add_rows(d_centers, comparison.own_rows(), d_own_centers)
    return comparison._replace(embeddings=ops.transpose(d_embeddings), centers=d_centers)


def _to_best_rows(by_class: Tensor, logits: Tensor) -> Tensor:
    """Split each class's gradient equally among its best rows in `logits`."""
    classes, sub_centers, batch = ops.shape(logits)
    is_best = ops.cast(ops.equal(logits, ops.max(logits, axis=1, keepdims=True)), "float32")
    shares = is_best * (by_class / ops.sum(is_best, axis=1))[:, None]
    return ops.reshape(shares, (classes * sub_centers, batch))

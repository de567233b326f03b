"""Cosines between embeddings and class centres, and a softmax's sums over them, tile by tile.

Centres are (classes · sub_centers, width). A class's cosine is the largest among its rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from hornwork.ops import sizes, tiles
from hornwork.ops.backends import native
from hornwork.ops.gradients import with_backward
from hornwork.ops.tiles import LOWEST, Tile, Tiling
from hornwork.ops.types import Index, Tensor

_SMALLEST_SQUARED_NORM = 1e-24


def _inverse_norm(x: Tensor) -> Tensor:
    squared = ops.sum(x * x, axis=-1, keepdims=True)
    # A zero vector has no direction. Dividing it by an epsilon would overflow its gradient.
    return ops.rsqrt(ops.where(squared < _SMALLEST_SQUARED_NORM, math.inf, squared))


def unit_length(x: Tensor) -> Tensor:
    """Rows scaled to length 1, in float32. Zero rows stay zero and get no gradient."""
    x = ops.cast(x, "float32")
    return x * _inverse_norm(x)


def best_of(cosines: Tensor, sub_centers: int) -> Tensor:
    """The largest of each run of `sub_centers` along the last axis."""
    if sub_centers == 1:
        return cosines
    *leading, rows = ops.shape(cosines)
    return ops.max(ops.reshape(cosines, (*leading, rows // sub_centers, sub_centers)), axis=-1)


def class_cosines(embeddings: Tensor, centers: Tensor, sub_centers: int) -> Tensor:
    """All cosines (..., classes), in float32."""
    cosines = ops.einsum("...d,cd->...c", unit_length(embeddings), unit_length(centers))
    return best_of(cosines, sub_centers)


def take_classes(centers: Tensor, classes: Tensor, sub_centers: int) -> Tensor:
    """The centres of `classes`, as (len(classes), sub_centers, width)."""
    rows = classes[:, None] * sub_centers + ops.arange(sub_centers, dtype="int32")
    return ops.take(centers, rows, axis=0)


class Negatives(NamedTuple):
    """What a softmax needs of the classes other than each example's own. Each is (batch,)."""

    log_sum_exp: Tensor  # Of scale · cosine.
    total: Tensor  # The sum of the cosines, for label smoothing.
    best: Tensor  # The largest cosine, for accuracy. It has no gradient.


def summarize(cosines: Tensor, is_negative: Tensor, scale: float) -> Negatives:
    negatives = ops.where(is_negative, cosines, -math.inf)
    best = ops.stop_gradient(ops.maximum(ops.max(negatives, axis=-1), LOWEST))
    total = ops.sum(ops.exp((negatives - best[..., None]) * scale), axis=-1)
    return Negatives(
        best * scale + ops.log(ops.maximum(total, 0.5)),  # At least 1, unless no class is negative.
        ops.sum(ops.where(is_negative, cosines, 0.0), axis=-1),
        best,
    )


class Comparison(NamedTuple):
    """Embeddings against centres.

    Attributes:
        embeddings: (batch, width), of unit length, in the precision for the products.
        centers: float32, of any length.
        labels: (batch,) int32.
        used_classes: if given, classes from this one on are left out.
    """

    embeddings: Tensor
    centers: Tensor
    labels: Tensor
    scale: float
    sub_centers: int
    used_classes: Tensor | None = None

    @property
    def classes(self) -> Index:
        return ops.shape(self.centers)[0] // self.sub_centers

    def rows(self, tile: Tile) -> tiles.Window:
        return {0: Tile(tile.start * self.sub_centers, tile.size * self.sub_centers)}

    def is_negative(self, tile: Tile, axis: int) -> Tensor:
        """Which pairs of the tile's classes, along `axis`, and the examples count as negative."""
        classes = tile.positions()
        is_used = None if self.used_classes is None else classes < self.used_classes
        counts = tiles.all_of(tile.is_new(), is_used)
        differs = ops.not_equal(
            ops.expand_dims(classes, 1 - axis), ops.expand_dims(self.labels, axis)
        )
        return differs if counts is None else differs & ops.expand_dims(counts, 1 - axis)

    def tiling(self) -> Tiling:
        return Tiling(self.classes, max(sizes.CENTER_TILE // self.sub_centers, 1))


def negatives(comparison: Comparison) -> Negatives:
    """Summarise the negative classes. Under model parallelism, each device takes its own."""
    shards = native.model_shards()
    if shards == 1:
        return _local_negatives(comparison)
    each = -(-comparison.classes // shards)
    spare_rows = (each * shards - comparison.classes) * comparison.sub_centers
    used = comparison.classes if comparison.used_classes is None else comparison.used_classes

    def on_shard(index: Index, centers: Tensor, examples: tuple, used: Tensor) -> Negatives:
        (embeddings, labels), first = examples, index * each
        return _local_negatives(
            comparison._replace(
                embeddings=embeddings,
                centers=centers,
                labels=labels - first,
                used_classes=used - first,
            )
        )

    parts = native.map_shards(
        on_shard,
        ops.pad(comparison.centers, [(0, spare_rows), (0, 0)]),
        (comparison.embeddings, comparison.labels),
        ops.convert_to_tensor(used, "int32"),
    )
    return Negatives(
        ops.logsumexp(parts.log_sum_exp, axis=0),
        ops.sum(parts.total, axis=0),
        ops.max(parts.best, axis=0),
    )


def _local_negatives(comparison: Comparison) -> Negatives:
    if sizes.few_classes(comparison.centers.shape[0]):
        return _summarize_tile(comparison, Tile(0, comparison.classes))
    return Negatives(*with_backward(_forward, _backward, comparison))


def _summarize_tile(comparison: Comparison, tile: Tile) -> Negatives:
    centers = unit_length(tiles.read(comparison.centers, comparison.rows(tile)))
    rounded = ops.cast(centers, comparison.embeddings.dtype)
    cosines = best_of(
        native.product("bd,cd->bc", comparison.embeddings, rounded), comparison.sub_centers
    )
    return summarize(cosines, comparison.is_negative(tile, axis=1), comparison.scale)


def _forward(comparison: Comparison) -> tuple:
    tiling = comparison.tiling()

    def add_tile(index: Index, so_far: Negatives) -> Negatives:
        part = _summarize_tile(comparison, tiling.tile(index))
        return Negatives(
            ops.logaddexp(so_far.log_sum_exp, part.log_sum_exp),
            so_far.total + part.total,
            ops.maximum(so_far.best, part.best),
        )

    zeros = ops.zeros_like(comparison.labels, "float32")
    start = Negatives(zeros + LOWEST, zeros, zeros + LOWEST)
    return tuple(native.loop(tiling.count, add_tile, start))


def _backward(
    comparison: Comparison, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> Comparison:
    log_sum_exp, (d_log_sum_exp, d_total, _) = outputs[0], cotangents
    embeddings, scale, sub_centers = comparison.embeddings, comparison.scale, comparison.sub_centers
    tiling = comparison.tiling()

    # Tiles are (classes, batch) here, and the embeddings' gradient (width, batch), so that no
    # product needs a tile transposed. On a CPU, XLA would copy it.
    def add_tile(index: Index, sums: tuple) -> tuple:
        tile = tiling.tile(index)
        centers = tiles.read(comparison.centers, comparison.rows(tile))
        inverse_norm = _inverse_norm(centers)
        unit = centers * inverse_norm
        rounded = ops.cast(unit, embeddings.dtype)
        row_cosines = native.product("cd,bd->cb", rounded, embeddings)
        by_class = ops.reshape(row_cosines, (tile.size, sub_centers, -1))
        cosines = row_cosines if sub_centers == 1 else ops.max(by_class, axis=1)

        d_cosines = ops.exp(cosines * scale - log_sum_exp) * (d_log_sum_exp * scale) + d_total
        d_cosines = ops.where(comparison.is_negative(tile, axis=0), d_cosines, 0.0)
        if sub_centers > 1:  # A class's gradient goes to its best rows, in equal parts.
            is_best = ops.cast(ops.equal(by_class, cosines[:, None]), "float32")
            shares = is_best * (d_cosines / ops.sum(is_best, axis=1))[:, None]
            d_cosines = ops.reshape(shares, ops.shape(row_cosines))

        d_cosines = ops.cast(d_cosines, embeddings.dtype)
        d_embeddings = native.product("cd,cb->db", rounded, d_cosines)
        d_unit = native.product("cb,bd->cd", d_cosines, embeddings)
        d_centers = (d_unit - unit * ops.sum(d_unit * unit, axis=-1, keepdims=True)) * inverse_norm
        return sums[0] + d_embeddings, tiles.add(sums[1], comparison.rows(tile), d_centers)

    start = ops.zeros(ops.shape(embeddings)[::-1], "float32"), ops.zeros_like(comparison.centers)
    d_embeddings, d_centers = native.loop(tiling.count, add_tile, start)
    return comparison._replace(embeddings=ops.transpose(d_embeddings), centers=d_centers)

"""Softmax attention in memory linear in the lengths.

The forward pass keeps a running maximum and sum for each query (Milakov and Gimelshein, 2018). The
backward pass works each block's weights out again from their log-sum-exp (Dao et al., 2022).
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keras import ops

from hornwork.ops import pairs, sizes, tiles
from hornwork.ops.backends import native
from hornwork.ops.dropout import PairDropout
from hornwork.ops.gradients import with_backward
from hornwork.ops.pairs import Block, Pairs
from hornwork.ops.tiles import LOWEST, Tile, Tiling
from hornwork.ops.types import Index, Tensor


class Attention(NamedTuple):
    """score[i, j] = Σ_n queries[n][i] · keys[n][i, j]; output[i] = Σ_j,n A[i, j] values[n][i, j].

    A is the softmax of the scores over the allowed keys, and zero for a query that has none.

    Attributes:
        queries: each (batch, heads, queries, depth), already scaled.
        keys: one for each of `queries`. The first is a `ByKey`.
        values: the first is a `ByKey`.
        masks: booleans of rank 4 that broadcast to (batch, heads, queries, keys).
        causal_offset: query i sees keys 0 to i + `causal_offset`. None lets it see all.
    """

    queries: tuple[Tensor, ...]
    keys: tuple[Pairs, ...]
    values: tuple[Pairs, ...]
    masks: tuple[Tensor, ...] = ()
    causal_offset: Index | None = None
    dropout: PairDropout | None = None

    @property
    def shape(self) -> tuple[Index, Index, Index, Index]:
        batch, heads, queries, _ = ops.shape(self.queries[0])
        return batch, heads, queries, ops.shape(self.keys[0].table)[2]


def attend(attention: Attention) -> Tensor:
    """The float32 output (batch, heads, queries, depth), by the path that suits its size."""
    if sizes.few_pairs(*attention.shape[2:]):
        return attend_densely(attention)[0]
    return with_backward(_forward, _backward, attention)[0]


def attend_densely(attention: Attention) -> tuple[Tensor, Tensor]:
    """The output, and the weights (batch, heads, queries, keys) before dropout."""
    _, _, queries, keys = attention.shape
    block = Block(Tile(0, queries), Tile(0, keys))
    scores = _scores(attention, block, attention.queries, fill=LOWEST)
    weights = tiles.masked(ops.softmax(scores), _allowed(attention, block))
    return _mix(attention, block, weights), weights


def _total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def _allowed(attention: Attention, block: Block) -> Tensor | None:
    masks = [
        tiles.read(
            mask, {axis: tile for axis, tile in enumerate(block, 2) if mask.shape[axis] != 1}
        )
        for mask in attention.masks
    ]
    if attention.causal_offset is not None:
        last_seen = block.queries.positions()[:, None] + attention.causal_offset
        masks.append(block.keys.positions() <= last_seen)
    return tiles.all_of(block.keys.is_new(), *masks)


def _scores(
    attention: Attention, block: Block, queries: Sequence[Tensor], fill: float = -math.inf
) -> Tensor:
    terms = zip(attention.keys, queries, strict=True)
    scores = _total(pairs.dot(keys, block, query) for keys, query in terms)
    return tiles.masked(scores, _allowed(attention, block), fill)


def _mix(attention: Attention, block: Block, weights: Tensor) -> Tensor:
    if attention.dropout is not None:
        weights = weights * attention.dropout.factors(block)
    return _total(
        pairs.weigh(values, block, values.collect(weights, block)) for values in attention.values
    )


def _tilings(attention: Attention) -> tuple[Tiling, Tiling]:
    _, heads, queries, keys = attention.shape
    return Tiling(queries, sizes.query_tile(heads)), Tiling(keys, sizes.KEY_TILE)


def _visible_tiles(attention: Attention, rows: Tile, by_key: Tiling) -> Index:
    """How many tiles of keys hold any that these queries may see."""
    if attention.causal_offset is None:
        return by_key.count
    last_seen = rows.start + rows.size - 1 + attention.causal_offset
    return tiles.smaller(by_key.count, last_seen // by_key.size + 1)


def _new_rows(x: Tensor, rows: Tile) -> Tensor:
    is_new = rows.is_new()
    return x if is_new is None else tiles.masked(x, is_new[:, None])


def _forward(attention: Attention) -> tuple[Tensor, Tensor]:
    batch, heads, length, _ = attention.shape
    depth = attention.values[0].table.shape[-1]
    by_query, by_key = _tilings(attention)

    def zeros(rows: Index, width: int) -> Tensor:
        return ops.zeros((batch, heads, rows, width), "float32")

    def over_queries(index: Index, results: tuple) -> tuple:
        rows = by_query.tile(index)
        queries = [tiles.read(query, {2: rows}) for query in attention.queries]

        def over_keys(index: Index, running: tuple) -> tuple:
            old_peak, total, mixed = running
            block = Block(rows, by_key.tile(index))
            scores = _scores(attention, block, queries)
            peak = ops.maximum(old_peak, ops.max(scores, axis=-1, keepdims=True))
            weights, decay = ops.exp(scores - peak), ops.exp(old_peak - peak)
            total = total * decay + ops.sum(weights, axis=-1, keepdims=True)
            return peak, total, mixed * decay + _mix(attention, block, weights)

        start = zeros(rows.size, 1) + LOWEST, zeros(rows.size, 1), zeros(rows.size, depth)
        peak, total, mixed = native.loop(_visible_tiles(attention, rows, by_key), over_keys, start)
        total = ops.where(ops.equal(total, 0), 1.0, total)  # No key is allowed.
        return tuple(
            tiles.add(result, {2: rows}, _new_rows(part, rows))
            for result, part in zip(results, (mixed / total, peak + ops.log(total)), strict=True)
        )

    return native.loop(by_query.count, over_queries, (zeros(length, depth), zeros(length, 1)))


class _Gradients(NamedTuple):
    queries: tuple[Tensor, ...]
    keys: tuple[Tensor, ...]
    values: tuple[Tensor, ...]


def _zeros_like(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(ops.zeros(ops.shape(tensor), "float32") for tensor in tensors)


def _backward(
    attention: Attention, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> Attention:
    (output, log_total), (d_output, d_log_total) = outputs, cotangents
    # The softmax's gradient subtracts this from each weight's. Only second derivatives have a
    # d_log_total.
    baseline = ops.sum(output * d_output, axis=-1, keepdims=True) - d_log_total
    by_query, by_key = _tilings(attention)

    def over_queries(index: Index, totals: _Gradients) -> _Gradients:
        rows = by_query.tile(index)
        window = {2: rows}
        queries = [tiles.read(query, window) for query in attention.queries]
        saved = (
            tiles.read(log_total, window),
            _new_rows(tiles.read(baseline, window), rows),
            ops.cast(_new_rows(tiles.read(d_output, window), rows), queries[0].dtype),
        )

        def over_keys(index: Index, sums: _Gradients) -> _Gradients:
            return _add_block(sums, attention, Block(rows, by_key.tile(index)), queries, *saved)

        start = totals._replace(queries=_zeros_like(queries))
        sums = native.loop(_visible_tiles(attention, rows, by_key), over_keys, start)
        parts = zip(totals.queries, sums.queries, strict=True)
        return sums._replace(queries=tuple(tiles.add(total, window, part) for total, part in parts))

    start = _Gradients(
        _zeros_like(attention.queries),
        _zeros_like(keys.table for keys in attention.keys),
        _zeros_like(values.table for values in attention.values),
    )
    totals = native.loop(by_query.count, over_queries, start)
    return attention._replace(
        queries=totals.queries,
        keys=_with_tables(attention.keys, totals.keys),
        values=_with_tables(attention.values, totals.values),
    )


def _with_tables(layouts: Sequence[Pairs], tables: Sequence[Tensor]) -> tuple[Pairs, ...]:
    return tuple(x._replace(table=table) for x, table in zip(layouts, tables, strict=True))


def _add_block(
    sums: _Gradients,
    attention: Attention,
    block: Block,
    queries: Sequence[Tensor],
    log_total: Tensor,
    baseline: Tensor,
    d_output: Tensor,
) -> _Gradients:
    weights = used = ops.exp(_scores(attention, block, queries) - log_total)
    d_weights = _total(pairs.dot(values, block, d_output) for values in attention.values)
    if attention.dropout is not None:
        factors = attention.dropout.factors(block)
        used, d_weights = weights * factors, d_weights * factors
    d_scores = weights * (d_weights - baseline)

    d_queries, d_keys = [], []
    for n, keys in enumerate(attention.keys):
        collected = keys.collect(d_scores, block)
        d_queries.append(sums.queries[n] + pairs.weigh(keys, block, collected))
        d_keys.append(pairs.add_gradient(sums.keys[n], keys, block, collected, queries[n]))
    d_values = [
        pairs.add_gradient(total, values, block, values.collect(used, block), d_output)
        for total, values in zip(sums.values, attention.values, strict=True)
    ]
    return _Gradients(tuple(d_queries), tuple(d_keys), tuple(d_values))

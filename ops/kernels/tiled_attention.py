"""Softmax attention in memory linear in the lengths.

The forward pass keeps a running maximum and sum for each query (Milakov and Gimelshein, 2018). The
backward pass recomputes each block's weights from their log-sum-exp (Dao et al., 2022).
"""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import sizes, tiles, triton
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.kernels.pairs import Block, ByDistance, ByKey
from hornwork.ops.kernels.scores import Attention, block_scores, mix
from hornwork.ops.kernels.softmax_gradients import Gradients, add_block, zeros_like
from hornwork.ops.kernels.tiles import LOWEST, Tile, Tiling
from hornwork.ops.types import Index, Tensor


def attend_in_tiles(attention: Attention) -> Tensor:
    if _head_tiling(attention).count == 1:
        return with_backward(_forward, _backward, attention)[0]
    return with_backward(_forward_by_heads, _backward_by_heads, attention)[0]


def attend_on_chip(attention: Attention) -> Tensor:
    kernel = triton.kernel("attention")

    def backward(*saved: Any) -> Attention:
        return (_backward if native.is_differentiating_backward() else kernel.backward)(*saved)

    return with_backward(kernel.forward, backward, attention)[0]


def _head_tiling(attention: Attention) -> Tiling:
    heads = attention.queries[0].shape[1]
    # Heads share the work on a relation's ids.
    are_apart = all(isinstance(x, ByKey | ByDistance) for x in attention.keys)
    return Tiling(heads, sizes.head_tile(heads) if are_apart else heads)


def _forward_by_heads(attention: Attention) -> tuple[Tensor, Tensor]:
    by_head, shape = _head_tiling(attention), attention.shape[:3]

    def over_heads(index: Index, results: tuple) -> tuple:
        heads = by_head.tile(index)
        parts = zip(results, _forward(attention.of_heads(heads)), strict=True)
        return tuple(tiles.add(result, {1: heads}, part) for result, part in parts)

    widths = attention.output_depth, 1
    start = tuple(ops.zeros((*shape, width), "float32") for width in widths)
    return native.loop(by_head.count, over_heads, start)


def _backward_by_heads(
    attention: Attention, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> Attention:
    by_head = _head_tiling(attention)

    def over_heads(index: Index, totals: tuple) -> tuple:
        heads = by_head.tile(index)
        saved = ([tiles.read(x, {1: heads}) for x in group] for group in (outputs, cotangents))
        parts = _backward(attention.of_heads(heads), *saved).floats
        return tuple(map(tiles.add, totals, attention.head_windows(heads), parts))

    start = zeros_like(attention.floats)
    return attention.with_floats(native.loop(by_head.count, over_heads, start))


def _tilings(attention: Attention) -> tuple[Tiling, Tiling]:
    """Return the tilings of the queries, and of the keys that one tile of queries may see."""
    batch, heads, queries, keys = attention.shape
    by_distance = any(isinstance(x, ByDistance) for x in attention.keys)
    query_tile, key_tile = sizes.attention_tile(batch, heads, keys, by_distance)
    by_query = sizes.tiling(queries, query_tile)
    if attention.band is not None:
        sides = 2 if attention.causal_offset is None else 1
        keys = tiles.smaller(keys, by_query.size + sides * (attention.band.reach - 1))
    return by_query, sizes.tiling(keys, key_tile)


def _over_blocks(
    attention: Attention, rows: Tile, by_key: Tiling, body: Callable, state: Any
) -> Any:
    """Run `state = body(block, state)` on each block with a key that these queries may see."""
    first: Index = 0
    if (band := attention.band) is not None:
        first = tiles.larger(rows.start + band.offset - band.reach + 1, 0)
        first = tiles.smaller(first, attention.shape[3] - by_key.length)
    count = by_key.count
    if attention.causal_offset is not None:
        last_seen = rows.start + rows.size - 1 + attention.causal_offset
        count = tiles.smaller(count, (last_seen - first) // by_key.size + 1)

    def step(index: Index, state: Any) -> Any:
        return body(_block(attention, rows, by_key.tile(index).shifted(first)), state)

    return native.loop(count, step, state)


def _block(attention: Attention, rows: Tile, keys: Tile) -> Block:
    """Return the block, cut at the last visible key in an eager loop, where tile sizes may vary."""
    offset = attention.causal_offset
    if isinstance(offset, int) and isinstance(keys.start, int):
        keys = keys._replace(size=min(keys.size, rows.start + rows.size + offset - keys.start))
    return Block(rows, keys)


def _new_rows(x: Tensor, rows: Tile) -> Tensor:
    is_new = rows.is_new()
    return x if is_new is None else tiles.masked(x, is_new[:, None])


def _forward(attention: Attention) -> tuple[Tensor, Tensor]:
    batch, heads, length, _ = attention.shape
    depth = attention.output_depth
    by_query, by_key = _tilings(attention)

    def zeros(rows: Index, width: int) -> Tensor:
        return ops.zeros((batch, heads, rows, width), "float32")

    def over_queries(index: Index, results: tuple) -> tuple:
        rows = by_query.tile(index)
        queries = [tiles.read(query, {2: rows}) for query in attention.queries]

        def over_keys(block: Block, running: tuple) -> tuple:
            old_peak, total, mixed = running
            scores = block_scores(attention, block, queries)
            peak = ops.maximum(old_peak, ops.max(scores, axis=-1, keepdims=True))
            scores -= peak
            weights, decay = native.exp(scores), ops.exp(old_peak - peak)
            total = total * decay + ops.sum(weights, axis=-1, keepdims=True)
            return peak, total, mixed * decay + mix(attention, block, weights)

        start = zeros(rows.size, 1) + LOWEST, zeros(rows.size, 1), zeros(rows.size, depth)
        peak, total, mixed = _over_blocks(attention, rows, by_key, over_keys, start)
        total = ops.where(ops.equal(total, 0), 1.0, total)  # No key is allowed.
        return tuple(
            tiles.add(result, {2: rows}, _new_rows(part, rows))
            for result, part in zip(results, (mixed / total, peak + ops.log(total)), strict=True)
        )

    return native.loop(by_query.count, over_queries, (zeros(length, depth), zeros(length, 1)))


def _backward(
    attention: Attention, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> Attention:
    (output, log_total), (d_output, d_log_total) = outputs, cotangents
    # The softmax's gradient subtracts this from each weight's. Only second derivatives have a
    # d_log_total.
    baseline = ops.sum(output * d_output, axis=-1, keepdims=True) - d_log_total
    by_query, by_key = _tilings(attention)

    def over_queries(index: Index, totals: Gradients) -> Gradients:
        rows = by_query.tile(index)
        window = {2: rows}
        queries = [tiles.read(query, window) for query in attention.queries]
        own_log_total = tiles.read(log_total, window)
        saved = (
            _new_rows(tiles.read(baseline, window), rows),
            ops.cast(_new_rows(tiles.read(d_output, window), rows), queries[0].dtype),
        )

        def over_keys(block: Block, sums: Gradients) -> Gradients:
            scores = block_scores(attention, block, queries)
            scores -= own_log_total
            return add_block(sums, attention, block, queries, native.exp(scores), *saved)

        start = totals._replace(queries=zeros_like(queries))
        sums = _over_blocks(attention, rows, by_key, over_keys, start)
        parts = zip(totals.queries, sums.queries, strict=True)
        return sums._replace(queries=tuple(tiles.add(total, window, part) for total, part in parts))

    start = Gradients(
        zeros_like(attention.queries),
        zeros_like(keys.table for keys in attention.keys),
        zeros_like(values.table for values in attention.values),
    )
    totals = native.loop(by_query.count, over_queries, start)
    return attention.with_floats(totals.queries + totals.keys + totals.values)

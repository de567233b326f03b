"""Attention with a term for each pair's distance, whose scores stay on the chip.

score[i, j] = q[i] · k[j] + p[i] · table[queries − i + j]. That is Transformer-XL's score (Dai et
al., 2019), or at depth 1 the bias of T5 or ALiBi. The softmax is FlashAttention's (Dao et al.,
2022): a running maximum and sum forward, and weights recomputed from their log-sum-exp backward.

A square block of N × N pairs has 2N − 1 distances: the N rows of the table from the block's main
diagonal on, `later`, and the N rows before those, `earlier`. Query a of the block needs the first
N − a of `later` and the last a of `earlier`. So its two products with the table are merged into
one row of N, and rotating that row by a lines it up with the keys. Backward, the opposite rotation
lines the scores' gradient up with the table.

Each gradient is a sum of blocks along one direction: the queries' along a row of blocks, the keys'
and values' along a column, and the table's along a diagonal. The backward pass is one launch for
each direction, in which a program owns one sum. That recomputes the weights three times, but needs
no atomic adds, so the results repeat exactly.

A program visits only the blocks that the causal mask, the window and the keys' padding leave.
"""

from collections.abc import Sequence
from typing import Any

import keras
import triton
import triton.language as tl
from keras import ops

from hornwork.ops.kernels import dropout, tiles
from hornwork.ops.kernels.scores import Attention
from hornwork.ops.kernels.triton import New, backend, blocks
from hornwork.ops.types import Tensor

SMALL_BLOCK, LARGE_BLOCK = 32, 64
_LOWEST = tl.constexpr(tiles.LOWEST)
_FIRST, _SECOND = map(tl.constexpr, dropout.MULTIPLIERS)


@triton.jit
def _rows(
    matrices: tl.tensor, index: tl.tensor, rows: tl.tensor, length: tl.tensor, DEPTH: tl.constexpr
) -> tuple:
    """Return the pointers and mask of some `rows` of one matrix, padded to a block's depth."""
    d = tl.arange(0, 1 if DEPTH == 1 else max(triton.next_power_of_2(DEPTH), 16))
    pointers = matrices + index.to(tl.int64) * length * DEPTH + rows[:, None] * DEPTH + d[None, :]
    return pointers, ((rows >= 0) & (rows < length))[:, None] & (d < DEPTH)[None, :]


@triton.jit
def _load(
    matrices: tl.tensor, index: tl.tensor, rows: tl.tensor, length: tl.tensor, DEPTH: tl.constexpr
) -> tl.tensor:
    pointers, is_inside = _rows(matrices, index, rows, length, DEPTH)
    return tl.load(pointers, is_inside, 0.0)


@triton.jit
def _store(
    matrices: tl.tensor, rows: tl.tensor, length: tl.tensor, values: tl.tensor, DEPTH: tl.constexpr
) -> None:
    pointers, is_inside = _rows(matrices, tl.program_id(0), rows, length, DEPTH)
    tl.store(pointers, values.to(matrices.dtype.element_ty), is_inside)


@triton.jit
def _add_product(total: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Return total + a b. At depth 1 the tensor cores cannot help, and a bias keeps its float32."""
    if b.shape[0] == 1:
        return total + a * b
    elif b.shape[1] == 1:  # noqa: RET505, since Triton compiles whatever follows a return.
        return total + tl.sum(a * tl.trans(b), 1)[:, None]
    else:
        return tl.dot(a.to(b.dtype), b, total)


@triton.jit
def _scores(
    arrays: tl.tuple, sizes: tl.tuple, row: tl.tensor, column: tl.tensor, N: tl.constexpr,
    DEPTH: tl.constexpr, POSITION_DEPTH: tl.constexpr, HAS_MASK: tl.constexpr, RATE: tl.constexpr,
) -> tuple:  # fmt: skip
    """Return a block's scores, −inf where hidden; its dropout factors; and the scores' operands."""
    q, k, p, table, bounds, is_present, mask, draws = arrays
    heads, table_heads, queries, keys, mask_strides = sizes
    matrix, n = tl.program_id(0), tl.arange(0, N)
    example, head, i, j = matrix // heads, matrix % heads, row * N + n, column * N + n
    q_block, k_block = _load(q, matrix, i, queries, DEPTH), _load(k, matrix, j, keys, DEPTH)
    scores = tl.zeros((N, N), tl.float32)
    p_block, later, earlier = q_block, k_block, k_block
    if POSITION_DEPTH > 0:
        p_block = _load(p, matrix, i, queries, POSITION_DEPTH)
        distances = queries + (column - row) * N + n
        later = _load(table, head % table_heads, distances, queries + keys, POSITION_DEPTH)
        earlier = _load(table, head % table_heads, distances - N, queries + keys, POSITION_DEPTH)
        by_distance = tl.where(
            n[:, None] + n[None, :] < N,
            _add_product(scores, p_block, tl.trans(later)),
            _add_product(scores, p_block, tl.trans(earlier)),
        )
        scores = tl.gather(by_distance, (n[None, :] - n[:, None]) & (N - 1), 1)
    scores = tl.dot(q_block, tl.trans(k_block), scores)

    # An absent key or query gets a position that fails the comparisons below.
    key = tl.where(tl.load(is_present + example * keys + j, j < keys, 0) != 0, j, 2**30)[None, :]
    lowest = i + tl.load(bounds + 4 * example + 2)
    highest = tl.where(i < queries, i + tl.load(bounds + 4 * example + 3), -1)
    is_seen = (key >= lowest[:, None]) & (key <= highest[:, None])
    if HAS_MASK:
        own = mask + example.to(tl.int64) * mask_strides[0] + head.to(tl.int64) * mask_strides[1]
        pointers = own + i.to(tl.int64)[:, None] * mask_strides[2] + j[None, :] * mask_strides[3]
        is_seen &= tl.load(pointers, (i < queries)[:, None] & (j < keys)[None, :], 0) != 0
    factors = 1.0
    if RATE > 0:  # The hash of `PairDropout`.
        own = draws + matrix.to(tl.int64) * (queries + keys)
        bits = (
            tl.load(own + i, i < queries, 0)[:, None]
            ^ tl.load(own + queries + j, j < keys, 0)[None, :]
        )
        bits *= _FIRST
        bits = (bits ^ (bits >> 15)) * _SECOND
        factors = tl.where(bits >= int(RATE * 2**32) - 2**31, 1 / (1 - RATE), 0.0)
    return (
        tl.where(is_seen, scores, -float("inf")),
        factors,
        q_block,
        k_block,
        p_block,
        later,
        earlier,
    )


@triton.jit
def _visited(
    bounds: tl.tensor, heads: tl.tensor, queries: tl.tensor, own: tl.tensor, N: tl.constexpr,
    ALONG: tl.constexpr,
) -> tuple:  # fmt: skip
    """Return the range of columns along the row `own`, or of rows along a column or diagonal.

    `bounds` has each example's first key, its end of keys, and the least and most of j − i.
    """
    example = bounds + 4 * (tl.program_id(0) // heads)
    first, end, least, most = (
        tl.load(example),
        tl.load(example + 1),
        tl.load(example + 2),
        tl.load(example + 3),
    )
    start, last = own * N, own * N + N - 1
    if ALONG == "rows":
        low, high = tl.maximum(first, start + least), tl.minimum(end, last + most + 1)
    elif ALONG == "columns":
        is_seen = (last >= first) & (start < end)
        low, high = start - most, tl.where(is_seen, tl.minimum(queries, last - least + 1), 0)
    else:
        is_seen = (last >= least) & (start - N < most)
        low, high = first - start, tl.where(is_seen, tl.minimum(queries, end - start), 0)
    return tl.maximum(low, 0) // N, (tl.maximum(high, 0) + N - 1) // N


@triton.jit
def attention_outputs(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, p: tl.tensor, table: tl.tensor, bounds: tl.tensor,
    is_present: tl.tensor, mask: tl.tensor, draws: tl.tensor, output: tl.tensor,
    log_sum_exp: tl.tensor,
    heads: tl.tensor, table_heads: tl.tensor, queries: tl.tensor, keys: tl.tensor,
    by_example: tl.tensor, by_head: tl.tensor, by_query: tl.tensor, by_key: tl.tensor,
    N: tl.constexpr, DEPTH: tl.constexpr, POSITION_DEPTH: tl.constexpr, HAS_MASK: tl.constexpr,
    RATE: tl.constexpr,
) -> None:  # fmt: skip
    arrays = q, k, p, table, bounds, is_present, mask, draws
    sizes = heads, table_heads, queries, keys, (by_example, by_head, by_query, by_key)
    # Under a causal mask the last rows take longest, so they start first.
    row, n = tl.num_programs(1) - 1 - tl.program_id(1), tl.arange(0, N)
    peak, total = tl.full((N, 1), _LOWEST, tl.float32), tl.zeros((N, 1), tl.float32)
    mixed = tl.zeros((N, max(triton.next_power_of_2(DEPTH), 16)), tl.float32)
    first, end = _visited(bounds, heads, queries, row, N, "rows")
    # Values hoisted out of the loop would stay in registers, and push others out.
    for column in tl.range(first, end, disable_licm=True):
        block = _scores(arrays, sizes, row, column, N, DEPTH, POSITION_DEPTH, HAS_MASK, RATE)
        new_peak = tl.maximum(peak, tl.max(block[0], 1)[:, None])
        weights, decay = tl.exp(block[0] - new_peak), tl.exp(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)[:, None]
        values = _load(v, tl.program_id(0), column * N + n, keys, DEPTH)
        mixed = _add_product(mixed * decay, weights * block[1], values)
    total = tl.where(total == 0, 1.0, total)  # No key is allowed.
    _store(output, row * N + n, queries, mixed / total, DEPTH)
    _store(log_sum_exp, row * N + n, queries, peak + tl.log(total), 1)


@triton.jit
def attention_gradients(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, p: tl.tensor, table: tl.tensor, bounds: tl.tensor,
    is_present: tl.tensor, mask: tl.tensor, draws: tl.tensor, log_sum_exp: tl.tensor,
    baselines: tl.tensor, d_output: tl.tensor, first_sums: tl.tensor, second_sums: tl.tensor,
    heads: tl.tensor, table_heads: tl.tensor, queries: tl.tensor, keys: tl.tensor,
    by_example: tl.tensor, by_head: tl.tensor, by_query: tl.tensor, by_key: tl.tensor,
    N: tl.constexpr, DEPTH: tl.constexpr, POSITION_DEPTH: tl.constexpr, HAS_MASK: tl.constexpr,
    RATE: tl.constexpr, ALONG: tl.constexpr, FIRST_DEPTH: tl.constexpr, SECOND_DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Sum two gradients: of q and p along rows, of k and v along columns, and of `later` and
    `earlier` along diagonals."""
    arrays = q, k, p, table, bounds, is_present, mask, draws
    sizes = heads, table_heads, queries, keys, (by_example, by_head, by_query, by_key)
    matrix, n, place = tl.program_id(0), tl.arange(0, N), tl.program_id(1)
    if ALONG == "rows":
        place, length = tl.num_programs(1) - 1 - place, queries
    else:
        length = keys if ALONG == "columns" else tl.num_programs(1) * N
    own = place - (tl.cdiv(queries, N) - 1) if ALONG == "diagonals" else place
    one = tl.zeros(_rows(q, matrix, n, length, FIRST_DEPTH)[0].shape, tl.float32)
    two = tl.zeros(_rows(q, matrix, n, length, SECOND_DEPTH)[0].shape, tl.float32)
    first, end = _visited(bounds, heads, queries, own, N, ALONG)
    for step in tl.range(first, end, disable_licm=True):
        row = own if ALONG == "rows" else step
        column = step if ALONG == "rows" else own if ALONG == "columns" else own + step
        scores, factors, q_block, k_block, p_block, later, earlier = _scores(
            arrays, sizes, row, column, N, DEPTH, POSITION_DEPTH, HAS_MASK, RATE
        )
        i = row * N + n
        weights = tl.exp(scores - _load(log_sum_exp, matrix, i, queries, 1))
        d_mixed = _load(d_output, matrix, i, queries, DEPTH)
        d_weights = (
            tl.dot(d_mixed, tl.trans(_load(v, matrix, column * N + n, keys, DEPTH))) * factors
        )
        d_scores = weights * (d_weights - _load(baselines, matrix, i, queries, 1))
        if ALONG == "columns":
            one = _add_product(one, tl.trans(d_scores.to(q_block.dtype)), q_block)
            two = _add_product(two, tl.trans((weights * factors).to(q_block.dtype)), d_mixed)
        if ALONG == "rows":
            one = _add_product(one, d_scores, k_block)
        if ALONG != "columns" and POSITION_DEPTH > 0:
            rotated = tl.gather(d_scores.to(p_block.dtype), (n[None, :] + n[:, None]) & (N - 1), 1)
            is_later = n[:, None] + n[None, :] < N
            of_later, of_earlier = tl.where(is_later, rotated, 0), tl.where(is_later, 0, rotated)
            if ALONG == "rows":
                two = _add_product(_add_product(two, of_later, later), of_earlier, earlier)
            else:
                one = _add_product(one, tl.trans(of_later), p_block)
                two = _add_product(two, tl.trans(of_earlier), p_block)
    _store(first_sums, place * N + n, length, one, FIRST_DEPTH)
    if ALONG != "rows" or POSITION_DEPTH > 0:
        _store(second_sums, place * N + n, length, two, SECOND_DEPTH)


def _bounds(attention: Attention, is_present: Tensor) -> Tensor:
    """Return (batch, 4): the first key, the end of the keys, and the least and most of j − i."""
    *_, queries, keys = attention.shape
    least, most = -queries, keys if attention.causal_offset is None else attention.causal_offset
    if (band := attention.band) is not None:
        least, most = (
            band.offset - band.reach + 1,
            tiles.smaller(most, band.offset + band.reach - 1),
        )
    positions = ops.arange(keys, dtype="int32")
    first = ops.min(ops.where(is_present, positions, keys), axis=1)
    end = ops.max(ops.where(is_present, positions + 1, 0), axis=1)
    return ops.cast(ops.stack([first, end, first * 0 + least, first * 0 + most], axis=1), "int32")


def _configuration(attention: Attention, has_mask: bool, is_forward: bool) -> dict[str, int]:
    """Return the largest block, and the fewest warps, for which no register spills."""
    is_deep = max(x.shape[-1] for x in attention.queries) > 64
    is_simple = not (is_deep or has_mask or attention.dropout)
    if is_simple and backend.capability() >= 90:
        return {"N": LARGE_BLOCK, "num_warps": 4 if is_forward else 8, "num_stages": 2}
    return {"N": SMALL_BLOCK, "num_warps": 8 if is_deep else 4, "num_stages": 2}


def _arguments(attention: Attention, is_forward: bool) -> tuple[list[Tensor], dict[str, Any]]:
    """Return the arrays and scalars that both kernels take. An unused array may be any other."""
    batch, heads, queries, keys = attention.shape
    q, p, table = attention.queries[0], attention.queries[-1], attention.keys[-1].table
    by_key = [x for x in attention.masks if x.shape[1] == x.shape[2] == 1]
    is_present = tiles.all_of(ops.ones((batch, keys), "bool"), *(x[:, 0, 0] for x in by_key))
    mask = tiles.all_of(*(x for x in attention.masks if x.shape[1] * x.shape[2] > 1))
    strides, stride = {}, 1
    for axis, name in reversed(list(enumerate(["by_example", "by_head", "by_query", "by_key"]))):
        size = 1 if mask is None else mask.shape[axis]
        strides[name], stride = stride * (size > 1), stride * size
    draws = bounds = _bounds(attention, is_present)
    if attention.dropout is not None:
        draws = ops.concatenate(
            [attention.dropout.by_query[..., 0], attention.dropout.by_key[:, :, 0]], -1
        )
    floats = q, attention.keys[0].table, attention.values[0].table, p, table
    arrays = [*floats, bounds, is_present, is_present if mask is None else mask, draws]
    return arrays, {
        "heads": heads,
        "table_heads": heads if len(table.shape) == 3 else 1,
        "queries": queries,
        "keys": keys,
        **strides,
        "DEPTH": q.shape[-1],
        "POSITION_DEPTH": p.shape[-1] * (len(attention.keys) - 1),
        "HAS_MASK": mask is not None,
        "RATE": attention.dropout.rate if attention.dropout else 0.0,
        **_configuration(attention, mask is not None, is_forward),
    }


def forward(attention: Attention) -> tuple[Tensor, Tensor]:
    """Return the float32 output, and each query's log-sum-exp, as the tiles' forward pass does."""
    (batch, heads, queries, _), (arrays, scalars) = attention.shape, _arguments(attention, True)
    outputs = [New((batch, heads, queries, x)) for x in (attention.output_depth, 1)]
    grid = batch * heads, blocks(queries, scalars["N"])
    output, log_sum_exp = backend.launch(attention_outputs, grid, arrays, outputs, **scalars)
    return output, log_sum_exp


def backward(
    attention: Attention, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> Attention:
    (batch, heads, queries, keys), (arrays, scalars) = attention.shape, _arguments(attention, False)
    (q, k, v, p, table), side = arrays[:5], scalars["N"]
    baselines = ops.sum(outputs[0] * cotangents[0], axis=-1, keepdims=True) - cotangents[1]
    arrays += [outputs[1], baselines, ops.cast(cotangents[0], q.dtype)]

    def sum_along(direction: str, *sums: New) -> list[Tensor]:
        grid = batch * heads, blocks(sums[0].shape[2], side)
        depths = {"FIRST_DEPTH": sums[0].shape[-1], "SECOND_DEPTH": sums[1].shape[-1]}
        return backend.launch(
            attention_gradients, grid, arrays, sums, ALONG=direction, **depths, **scalars
        )

    def like(x: Tensor) -> New:
        return New(tuple(x.shape), keras.backend.standardize_dtype(x.dtype))

    (d_q, d_p), (d_k, d_v) = (
        sum_along("rows", like(q), like(p)),
        sum_along("columns", like(k), like(v)),
    )
    if not scalars["POSITION_DEPTH"]:
        return attention.with_floats([d_q, d_k, d_v])
    diagonals = blocks(queries, side) + blocks(keys, side) - 1
    by_diagonal = New((batch, heads, diagonals * side, p.shape[-1]))
    shared = (0,) if len(table.shape) == 3 else (0, 1)
    later, earlier = (ops.sum(x, shared) for x in sum_along("diagonals", by_diagonal, by_diagonal))
    whole = [(0, 0)] * (len(table.shape) - 2)
    d_table = ops.pad(later, [*whole, (side, 0), (0, 0)]) + ops.pad(
        earlier, [*whole, (0, side), (0, 0)]
    )
    start = -queries % side  # The first diagonal starts this far before the table.
    return attention.with_floats(
        [d_q, d_p, d_k, d_table[..., start : start + queries + keys, :], d_v]
    )

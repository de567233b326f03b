"""Softmax attention that keeps its weights for the backward pass, and so saves products."""

import functools
from collections.abc import Sequence
from typing import Any

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.kernels.pairs import Block
from hornwork.ops.kernels.scores import Attention, allowed_pairs, block_scores, mix
from hornwork.ops.kernels.softmax_gradients import Gradients, add_block, zeros_like
from hornwork.ops.kernels.tiles import LOWEST, Tile, Tiling
from hornwork.ops.types import Tensor


def output_and_weights(attention: Attention) -> tuple[Tensor, Tensor]:
    """Return the output, and the float32 weights (batch, heads, queries, keys) before dropout."""
    _, _, queries, keys = attention.shape
    block = Block(Tile(0, queries), Tile(0, keys))
    weights = _weights(attention, block)
    return mix(attention, block, weights), weights


def attend_in_strips(attention: Attention, by_query: Tiling) -> Tensor:
    """Return the output, from one strip of queries after another, as suits a GPU.

    A strip's float32 scores are freed before the next strip's are made. Only the weights are kept,
    in the precision of the values, and only for the keys that the strip may see.
    """
    blocks = [attention.seen_by(by_query.tile(index)) for index in range(by_query.count)]
    forward, backward = functools.partial(_forward, blocks), functools.partial(_backward, blocks)
    return with_backward(forward, backward, attention)[0]


def _queries(attention: Attention, block: Block) -> list[Tensor]:
    return [tiles.read(x, {2: block.queries}) for x in attention.queries]


def _weights(attention: Attention, block: Block) -> Tensor:
    scores = block_scores(attention, block, _queries(attention, block), fill=LOWEST)
    return tiles.masked(ops.softmax(scores), allowed_pairs(attention, block))


def _after(results: Any, attention: Attention) -> tuple[Any, Attention]:
    """Add a barrier, without which XLA merges the strips' matmuls and holds all their scores."""
    results, floats = native.barrier((results, attention.floats))
    return results, attention.with_floats(floats)


def _forward(blocks: Sequence[Block], attention: Attention) -> tuple:
    strips = []
    for block in blocks:
        weights = ops.cast(_weights(attention, block), attention.values[0].table.dtype)
        output = mix(attention, block, ops.cast(weights, "float32"))
        strip, attention = _after((output, weights), attention)
        strips.append(strip)
    outputs, kept = zip(*strips, strict=True)
    return ops.concatenate(outputs, axis=2), *kept


def _backward(
    blocks: Sequence[Block],
    attention: Attention,
    outputs: Sequence[Tensor],
    cotangents: Sequence[Tensor],
) -> Attention:
    (output, *kept), dtype = outputs, attention.values[0].table.dtype
    if not native.in_xla() and native.may_differentiate(*attention.floats):
        kept = [_weights(attention, block) for block in blocks]  # For a second derivative.
    baseline = ops.sum(output * cotangents[0], axis=-1, keepdims=True)
    d_output = ops.cast(cotangents[0], dtype)
    tables = (zeros_like(x.table for x in terms) for terms in (attention.keys, attention.values))
    sums, d_queries = Gradients((), *tables), []
    for block, weights in zip(blocks, kept, strict=True):
        queries = _queries(attention, block)
        saved = (tiles.read(x, {2: block.queries}) for x in (baseline, d_output))
        sums = sums._replace(queries=zeros_like(queries))
        sums = add_block(sums, attention, block, queries, weights, *saved)
        sums, attention = _after(sums, attention)
        d_queries.append(sums.queries)
    whole = tuple(ops.concatenate(parts, axis=2) for parts in zip(*d_queries, strict=True))
    return attention.with_floats(whole + sums.keys + sums.values)

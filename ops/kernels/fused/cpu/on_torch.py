"""Attention by content and distance on torch's CPU, in a buffer that stays in the cache.

A strip of queries is multiplied by the table's rows for all its distances. A strided view of that
product lines the distances up with the keys, and the content scores are added to the view in place.
The backward pass writes the scores' gradient through the same view, so the skew costs no copy in
either direction. Subscripts: g is a group of (example, head) pairs, q queries and k keys.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from hornwork.ops.kernels import sizes
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.kernels.pairs import Block
from hornwork.ops.kernels.scores import Attention, allowed_pairs
from hornwork.ops.kernels.tiles import LOWEST, Tile, Tiling
from hornwork.ops.types import Tensor

_SCORES_IN_BUFFER = 2**20


class _Strip(NamedTuple):
    """Indices into arrays of (examples · heads, positions, depth), and views of the buffer."""

    queries: tuple[slice, slice]
    keys: tuple[slice, slice]
    distances: tuple[slice, slice]
    by_distance: Tensor  # (g, q, q + k)
    by_key: Tensor  # (g, q, k)


def attend_by_distance(attention: Attention) -> Tensor:
    return with_backward(_forward, _backward, attention)[0]


def _flat_floats(attention: Attention) -> list[Tensor]:
    """Return the queries, the position queries, the keys, the distance table and the values."""
    batch, heads = attention.shape[:2]
    return [x.expand(batch, heads, -1, -1).flatten(0, 1) for x in attention.floats]


def _strips(attention: Attention, floats: Sequence[Tensor]) -> Iterator[_Strip]:
    """Yield each strip with its scores in `by_key`, which the next strip overwrites."""
    batch, heads, length, all_keys = attention.shape
    queries, position_queries, keys, table = floats
    by_query = Tiling(length, max(sizes.QUERY_TILE // 4, 2))
    each = by_query.size * (by_query.size + all_keys)
    groups = Tiling(batch * heads, max(_SCORES_IN_BUFFER // each, torch.get_num_threads()))
    buffer = queries.new_empty(groups.size * each)
    later_keys = queries.new_full((by_query.size, by_query.size), -math.inf).triu_(1)
    for group in map(groups.tile, range(groups.count)):
        for rows in map(by_query.tile, range(by_query.count)):
            block = attention.seen_by(rows)
            g, q, k = group.size, rows.size, block.keys.size
            distances = Tile(length - rows.start - q, q + k)
            strip = _Strip(
                (_slice(group), _slice(rows)),
                (_slice(group), _slice(block.keys)),
                (_slice(group), _slice(distances)),
                buffer[: g * q * (q + k)].view(g, q, q + k),
                buffer.as_strided((g, q, k), (q * (q + k), q + k - 1, 1), q),
            )
            positions = position_queries[strip.queries], table[strip.distances].mT
            torch.bmm(*positions, out=strip.by_distance)
            strip.by_key.baddbmm_(queries[strip.queries], keys[strip.keys].mT)
            if attention.causal_offset is not None:
                corner = strip.by_key[..., rows.start + attention.causal_offset :]
                corner += later_keys[:q, : corner.shape[2]]
            if attention.masks:
                strip.by_key.masked_fill_(~_allowed(attention, group, block), -math.inf)
            yield strip


def _slice(tile: Tile) -> slice:
    return slice(tile.start, tile.start + tile.size)


def _allowed(attention: Attention, group: Tile, block: Block) -> Tensor:
    (batch, heads, *_), pairs = attention.shape, group.positions()
    allowed: Tensor = allowed_pairs(attention._replace(causal_offset=None), block)
    return allowed.expand(batch, heads, -1, -1)[pairs // heads, pairs % heads]


def _forward(attention: Attention) -> tuple[Tensor, Tensor]:
    *for_scores, values = (x.contiguous() for x in _flat_floats(attention))
    output, log_total = (
        values.new_empty((len(values), attention.shape[2], width)) for width in (values.shape[2], 1)
    )
    for strip in _strips(attention, for_scores):
        peak = strip.by_key.amax(-1, keepdim=True).clamp_(min=LOWEST)
        weights = strip.by_key.sub_(peak).exp_()
        total = weights.sum(-1, keepdim=True).clamp_(min=0.5)  # At least 1, unless no key is seen.
        output[strip.queries] = torch.bmm(weights, values[strip.keys]) / total
        log_total[strip.queries] = peak + total.log()
    return output.unflatten(0, attention.shape[:2]).detach(), log_total


def _with_column(x: Tensor, column: Tensor | None = None) -> Tensor:
    """Append ones or −`column`, so that a matmul also subtracts `column` at no extra pass."""
    return torch.cat([x, torch.ones_like(x[..., :1]) if column is None else -column], dim=-1)


@torch.no_grad()
def _backward(
    attention: Attention, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> Attention:
    queries, position_queries, keys, table, values = floats = _flat_floats(attention)
    sums = [x.new_zeros(x.shape) for x in floats]
    d_queries, d_positions, d_keys, d_table, d_values = sums
    d_output = cotangents[0].flatten(0, 1)
    baseline = torch.einsum("gqd,gqd->gq", d_output, outputs[0].flatten(0, 1))[..., None]
    for_scores = _with_column(queries, outputs[1]), position_queries, _with_column(keys), table
    left, right = _with_column(d_output, baseline), _with_column(values)
    # These copies are compact, which the originals need not be.
    queries, keys, d_output = (x[..., :-1] for x in (for_scores[0], for_scores[2], left))
    for strip in _strips(attention, for_scores):
        weights = strip.by_key.exp_()
        d_values[strip.keys].baddbmm_(weights.mT, d_output[strip.queries])
        d_scores = weights.mul_(torch.bmm(left[strip.queries], right[strip.keys].mT))
        d_queries[strip.queries] = torch.bmm(d_scores, keys[strip.keys])
        d_keys[strip.keys].baddbmm_(d_scores.mT, queries[strip.queries])
        _clear_unused_distances(strip)
        d_positions[strip.queries] = torch.bmm(strip.by_distance, table[strip.distances])
        d_table[strip.distances].baddbmm_(strip.by_distance.mT, position_queries[strip.queries])
    pairs = zip(sums, attention.floats, strict=True)
    return attention.with_floats(
        [total.unflatten(0, attention.shape[:2]).sum_to_size(x.shape) for total, x in pairs]
    )


def _clear_unused_distances(strip: _Strip) -> None:
    """Zero what `by_key` leaves out: the start of the first line, and the gap after each line."""
    g, q, k = strip.by_key.shape
    strip.by_distance[:, 0, :q] = 0
    strip.by_key.as_strided((g, q, q - 1), strip.by_key.stride(), q + k).zero_()

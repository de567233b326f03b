"""PyTorch's `scaled_dot_product_attention`, and on a GPU FlexAttention (Dong et al., 2024)."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from hornwork.ops import settings
from hornwork.ops.backends import native
from hornwork.ops.kernels import pairs, sizes
from hornwork.ops.kernels.fused.cpu.on_torch import attend_by_distance
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.kernels.pairs import Block, ByDistance, ByKey, ByRelation
from hornwork.ops.kernels.scores import Attention, allowed_pairs
from hornwork.ops.kernels.tiled_attention import attend_in_tiles
from hornwork.ops.kernels.tiles import LOWEST, Tile, Tiling
from hornwork.ops.types import Tensor

# The remaining backend holds all scores.
_LINEAR_MEMORY = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
# Each relation costs a pass of its own over all pairs.
_MOST_RELATIONS = 8


def choose(attention: Attention) -> Callable | None:
    queries = attention.queries[0]
    if not queries.numel() or not attention.shape[3]:
        return None
    if attention.is_plain:
        return scaled_dot_product_attention if queries.is_cpu or native.on_gpu() else None
    if torch.is_tensor(attention.causal_offset):  # A cache, in decoding.
        return None
    match attention.keys, attention.values:
        case (ByKey(), ByDistance()), (ByKey(),) if not native.on_gpu():
            is_float32 = all(x.is_cpu and x.dtype == torch.float32 for x in attention.floats)
            return by_distance_on_cpu if is_float32 and not settings.tile_megabytes else None
        case _ if not native.on_gpu():
            return None
        case (ByKey(), ByDistance()), (ByKey(),):
            return flex_attention_by_distance
        case (ByKey(), ByRelation(table)), (ByKey(), ByRelation()) if len(table) <= _MOST_RELATIONS:
            return flex_attention_by_relation
    return None


class _SecondDerivativeByTiles(torch.autograd.Function):
    """Passes a fused kernel's output through, and gives it the tiled path's second derivative."""

    @staticmethod
    def forward(ctx: Any, attention: Attention, output: Tensor, *floats: Tensor) -> Tensor:
        ctx.save_for_backward(*floats)
        ctx.attention = attention.with_floats([None] * len(floats))
        return output.detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple:
        if not torch.is_grad_enabled():
            return None, cotangent, *[None] * len(ctx.saved_tensors)
        # Views tell apart a tensor's uses, as when it is both the queries and the keys.
        floats = [x.view_as(x).requires_grad_() for x in ctx.saved_tensors]
        output = attend_in_tiles(ctx.attention.with_floats(floats))
        return None, None, *torch.autograd.grad(output, floats, cotangent, create_graph=True)


def _kernel(function: Callable) -> Callable:
    @functools.wraps(function)
    def kernel(attention: Attention) -> Tensor:
        output = function(attention).float()
        return _SecondDerivativeByTiles.apply(attention, output, *attention.floats)

    return native.untraced(kernel)


@_kernel
def scaled_dot_product_attention(attention: Attention) -> Tensor:
    floats = (x.contiguous() for x in attention.padded_floats(attention.padded_depth(8)))
    with sdpa_kernel(_LINEAR_MEMORY):
        output = torch.nn.functional.scaled_dot_product_attention(
            *floats, is_causal=attention.causal_offset is not None, scale=1.0
        )
    return output[..., : attention.output_depth]


by_distance_on_cpu = _kernel(attend_by_distance)


@functools.cache
def _compiled_flex_attention() -> Callable:
    from torch.nn.attention.flex_attention import flex_attention

    compiled = torch.compile(flex_attention)

    def with_more_recompiles(*arguments: Any, **options: Any) -> Any:
        # Past the limit it would run uncompiled, and hold all its scores.
        with torch.compiler.config.patch(recompile_limit=64):
            return compiled(*arguments, **options)

    return with_more_recompiles


def _flex_floats(attention: Attention) -> list[Tensor]:
    """Return the queries, keys and values, padded to a depth that FlexAttention accepts."""
    depth = 2 ** math.ceil(math.log2(attention.padded_depth(16)))
    return attention.padded_floats(depth)


@_kernel
def flex_attention_by_distance(attention: Attention) -> Tensor:
    """Run FlexAttention on tiles of queries, with the position scores as a bias.

    A pair's position score depends on its query, so all scores together would fill length × length.
    The backward pass recomputes each tile's position scores.
    """
    batch, heads, queries, keys = attention.shape
    by_query = Tiling(queries, sizes.rows_in_tile(batch * heads * keys, on_cpu=sizes.QUERY_TILE))
    parts = [_recomputed_rows(attention, by_query.tile(index)) for index in range(by_query.count)]
    return torch.cat(parts, dim=2)[..., : attention.output_depth]


def _recomputed_rows(attention: Attention, rows: Tile) -> Tensor:
    # Under torch's own checkpoint, a FlexAttention that is left uncompiled gives wrong gradients.
    @torch.enable_grad()
    def backward(attention: Attention, outputs: tuple, cotangents: tuple) -> Attention:
        floats = [x.detach().requires_grad_() for x in attention.floats]
        output = _flex_rows(attention.with_floats(floats), rows)
        return attention.with_floats(torch.autograd.grad(output, floats, cotangents[0]))

    return with_backward(lambda attention: (_flex_rows(attention, rows),), backward, attention)[0]


def _flex_rows(attention: Attention, rows: Tile) -> Tensor:
    offset, keys = attention.causal_offset, attention.shape[3]
    seen = keys if offset is None else min(rows.start + rows.size + offset, keys)
    block, own = Block(rows, Tile(0, seen)), slice(rows.start, rows.start + rows.size)
    bias = pairs.dot(attention.keys[1], block, attention.queries[1][:, :, own])
    allowed = allowed_pairs(attention, block)
    bias = bias.contiguous() if allowed is None else torch.where(allowed, bias, -math.inf)

    def with_bias(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return score + bias[b, h, i, j]

    q, k, v = _flex_floats(attention)
    floats = q[:, :, own], k[:, :, :seen], v[:, :, :seen]
    return _compiled_flex_attention()(*floats, with_bias, scale=1.0)


@_kernel
def flex_attention_by_relation(attention: Attention) -> Tensor:
    """Run FlexAttention with one head per relation, since its values cannot depend on the pair.

    Each such head sees only its relation's pairs. A softmax over the heads' log-sum-exps, plus the
    relations' own scores, then gives each relation's share of a query's weights.
    """
    from torch.nn.attention.flex_attention import AuxRequest

    batch, heads, queries, keys = attention.shape
    key_table, ids = cast(ByRelation, attention.keys[1])
    value_table = attention.values[1].table
    relations = len(key_table)
    ids = ids.clamp(0, relations - 1).to(torch.int8)[:, None]
    allowed = allowed_pairs(attention, Block(Tile(0, queries), Tile(0, keys)))
    ids = (ids if allowed is None else torch.where(allowed, ids, -1)).expand(-1, heads, -1, -1)

    def own_pairs(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return torch.where(ids[b, h // relations, i, j] == h % relations, score, -math.inf)

    repeated = (x.repeat_interleave(relations, dim=1) for x in _flex_floats(attention))
    mixed, statistics = _compiled_flex_attention()(
        *repeated, own_pairs, scale=1.0, return_aux=AuxRequest(lse=True)
    )
    mixed = mixed.unflatten(1, (heads, relations))[..., : attention.output_depth]
    log_totals = statistics.lse.reshape(batch, heads, relations, queries)
    own_scores = native.product("bhqd,rd->bhrq", attention.queries[1], key_table)
    is_seen = log_totals != -math.inf
    shares = torch.where(is_seen, log_totals + own_scores, LOWEST).softmax(dim=2) * is_seen
    return (shares[..., None] * (mixed.float() + value_table[:, None])).sum(dim=2)

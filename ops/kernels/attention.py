"""Softmax attention, by the path that suits its size and its device."""

from keras import ops

from hornwork.ops.kernels import fused, sizes, tiles
from hornwork.ops.kernels.pairs import Block
from hornwork.ops.kernels.scores import Attention, allowed_pairs, block_scores, mix
from hornwork.ops.kernels.tiled_attention import attend_in_tiles
from hornwork.ops.kernels.tiles import LOWEST, Tile
from hornwork.ops.types import Tensor


def attend(attention: Attention) -> Tensor:
    """The float32 output (batch, heads, queries, depth)."""
    if sizes.few_pairs(*attention.shape[2:]):
        return attend_densely(attention)[0]
    return (fused.kernel_for(attention) or attend_in_tiles)(attention)


def attend_densely(attention: Attention) -> tuple[Tensor, Tensor]:
    """The output, and the weights (batch, heads, queries, keys) before dropout."""
    _, _, queries, keys = attention.shape
    block = Block(Tile(0, queries), Tile(0, keys))
    scores = block_scores(attention, block, attention.queries, fill=LOWEST)
    weights = tiles.masked(ops.softmax(scores), allowed_pairs(attention, block))
    return mix(attention, block, weights), weights

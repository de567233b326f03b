"""Softmax attention, by the path that suits its size and its device."""

from keras import ops

from hornwork.ops import sharding
from hornwork.ops.kernels import fused, sizes, tiles
from hornwork.ops.kernels.pairs import Block
from hornwork.ops.kernels.scores import Attention, allowed_pairs, block_scores, mix
from hornwork.ops.kernels.tiled_attention import attend_in_tiles
from hornwork.ops.kernels.tiles import LOWEST, Tile
from hornwork.ops.types import Tensor


def attend(attention: Attention) -> Tensor:
    """The float32 output (batch, heads, queries, depth)."""
    is_small = sizes.few_pairs(*attention.shape[2:])
    kernel = _densely if is_small else fused.kernel_for(attention) or attend_in_tiles
    return sharding.per_device(kernel, (attention,), (attention.subscripts,), "bh")


def attend_densely(attention: Attention) -> tuple[Tensor, Tensor]:
    """The output, and the weights (batch, heads, queries, keys) before dropout."""
    subscripts = (attention.subscripts,)
    return sharding.per_device(_output_and_weights, (attention,), subscripts, ("bh", "bh"))


def _densely(attention: Attention) -> Tensor:
    return _output_and_weights(attention)[0]


def _output_and_weights(attention: Attention) -> tuple[Tensor, Tensor]:
    _, _, queries, keys = attention.shape
    block = Block(Tile(0, queries), Tile(0, keys))
    scores = block_scores(attention, block, attention.queries, fill=LOWEST)
    weights = tiles.masked(ops.softmax(scores), allowed_pairs(attention, block))
    return mix(attention, block, weights), weights

"""The gradients that one block of attention's pairs gives, from that block's weights."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keras import ops

from hornwork.ops.kernels import pairs
from hornwork.ops.kernels.pairs import Block
from hornwork.ops.kernels.scores import Attention, sum_of
from hornwork.ops.types import Tensor


class Gradients(NamedTuple):
    """Float32 sums, for the block's own queries and for the whole tables."""

    queries: tuple[Tensor, ...]
    keys: tuple[Tensor, ...]
    values: tuple[Tensor, ...]


def zeros_like(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(ops.zeros(ops.shape(tensor), "float32") for tensor in tensors)


def add_block(
    sums: Gradients,
    attention: Attention,
    block: Block,
    queries: Sequence[Tensor],
    weights: Tensor,
    baseline: Tensor,
    d_output: Tensor,
) -> Gradients:
    """Add the block's gradients. The softmax subtracts `baseline` from each weight's gradient."""
    d_scores = sum_of(pairs.dot(values, block, d_output) for values in attention.values)
    if d_scores.dtype != weights.dtype:  # Round to the precision of the weights.
        d_scores = ops.cast(ops.cast(d_scores, weights.dtype), "float32")
        weights = ops.cast(weights, "float32")
    used = weights
    if attention.dropout is not None:
        factors = attention.dropout.factors(block)
        used = weights * factors
        d_scores *= factors
    d_scores -= baseline
    d_scores *= weights

    d_queries, d_keys = [], []
    for n, keys in enumerate(attention.keys):
        collected = keys.collect(d_scores, block)
        d_queries.append(sums.queries[n] + pairs.weigh(keys, block, collected))
        d_keys.append(pairs.add_gradient(sums.keys[n], keys, block, collected, queries[n]))
    d_values = [
        pairs.add_gradient(total, values, block, values.collect(used, block), d_output)
        for total, values in zip(sums.values, attention.values, strict=True)
    ]
    return Gradients(tuple(d_queries), tuple(d_keys), tuple(d_values))

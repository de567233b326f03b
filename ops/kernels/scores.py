"""An attention problem, and the scores and outputs of one block of its pairs."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels import pairs, tiles
from hornwork.ops.kernels.dropout import PairDropout
from hornwork.ops.kernels.pairs import Block, ByRelation, Pairs
from hornwork.ops.kernels.tiles import Tile
from hornwork.ops.types import Index, Tensor


class Band(NamedTuple):
    """Query i sees only the keys that are less than `reach` from i + `offset`."""

    reach: int
    offset: Index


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
    band: Band | None = None

    @property
    def shape(self) -> tuple[Index, Index, Index, Index]:
        batch, heads, queries, _ = ops.shape(self.queries[0])
        return batch, heads, queries, ops.shape(self.keys[0].table)[2]

    @property
    def output_depth(self) -> int:
        return self.values[0].table.shape[-1]

    @property
    def is_plain(self) -> bool:
        """Whether this is just softmax(Q Kᵀ) V, either unmasked or with a square causal mask."""
        has_one_term = len(self.keys) == len(self.values) == 1
        is_lower_triangle = isinstance(self.causal_offset, int) and self.causal_offset == 0
        is_square = self.queries[0].shape[2] == self.keys[0].table.shape[2]
        has_plain_mask = self.causal_offset is None or (is_lower_triangle and is_square)
        return has_one_term and not (self.masks or self.band) and has_plain_mask

    def with_score_term(self, queries: Tensor, keys: Pairs) -> Self:
        return self._replace(queries=(*self.queries, queries), keys=(*self.keys, keys))

    def seen_by(self, queries: Tile) -> Block:
        """Return the block of these queries and the keys they may see, as known at trace time."""
        first, end, band = 0, self.shape[3], self.band
        after_last = queries.start + queries.size
        if band is not None and isinstance(band.offset, int):
            first = max(queries.start + band.offset - band.reach + 1, 0)
            end = min(after_last + band.offset + band.reach - 1, end)
        if isinstance(self.causal_offset, int):
            end = min(after_last + self.causal_offset, end)
        return Block(queries, Tile(first, end - first))

    def padded_depth(self, multiple: int) -> int:
        depth = max(self.queries[0].shape[-1], self.output_depth)
        return depth + -depth % multiple

    def padded_floats(self, depth: int) -> list[Tensor]:
        """Return Q, K and V, padded to `depth` with zeros, which change no product."""
        return [
            x if x.shape[-1] == depth else ops.pad(x, [(0, 0)] * 3 + [(0, depth - x.shape[-1])])
            for x in (self.queries[0], self.keys[0].table, self.values[0].table)
        ]

    @property
    def floats(self) -> tuple[Tensor, ...]:
        """The differentiable tensors: the queries, then the tables of the keys and values."""
        return (*self.queries, *(x.table for x in self.keys + self.values))

    def with_floats(self, floats: Sequence[Tensor]) -> Self:
        remaining = iter(floats)
        return self._replace(
            queries=tuple(next(remaining) for _ in self.queries),
            keys=tuple(x._replace(table=next(remaining)) for x in self.keys),
            values=tuple(x._replace(table=next(remaining)) for x in self.values),
        )

    @property
    def subscripts(self) -> Self:
        """The same nest with each tensor's subscripts in its place, for `sharding.per_device`."""

        def of_layout(layout: Pairs) -> Pairs:
            if isinstance(layout, ByRelation):
                return ByRelation(layout.subscripts, "b")
            return layout._replace(table=layout.subscripts)

        return self._replace(
            queries=("bh",) * len(self.queries),
            keys=tuple(map(of_layout, self.keys)),
            values=tuple(map(of_layout, self.values)),
            masks=("bh",) * len(self.masks),
            dropout=self.dropout and PairDropout(self.dropout.rate, "bh", "bh"),
        )

    def head_windows(self, heads: Tile) -> list[tiles.Window]:
        """Return the window of each of `floats` that these heads use."""
        layouts = (x.subscripts for x in self.keys + self.values)
        axes = ["bhqd"] * len(self.queries) + list(layouts)
        return [{x.index("h"): heads} if "h" in x else {} for x in axes]

    def of_heads(self, heads: Tile) -> Self:
        def cut(x: Tensor) -> Tensor:
            return x if x.shape[1] == 1 else tiles.read(x, {1: heads})

        dropout = self.dropout
        if dropout is not None:
            dropout = PairDropout(dropout.rate, cut(dropout.by_query), cut(dropout.by_key))
        part = self.with_floats(list(map(tiles.read, self.floats, self.head_windows(heads))))
        return part._replace(masks=tuple(map(cut, self.masks)), dropout=dropout)


def sum_of(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.iadd, terms)


def allowed_pairs(attention: Attention, block: Block) -> Tensor | None:
    masks = [
        tiles.read(
            mask, {axis: tile for axis, tile in enumerate(block, 2) if mask.shape[axis] != 1}
        )
        for mask in attention.masks
    ]
    if (offset := attention.causal_offset) is not None:
        hidden_from_first = block.keys.start + block.keys.size - (block.queries.start + offset + 1)
        if not isinstance(hidden_from_first, int) or hidden_from_first > 0:
            masks.append(block.keys.positions() <= block.queries.positions()[:, None] + offset)
    if (band := attention.band) is not None:
        centers, keys = block.queries.positions()[:, None] + band.offset, block.keys.positions()
        masks.append(ops.abs(centers - keys) < band.reach)
    return tiles.all_of(block.keys.is_new(), *masks)


def block_scores(
    attention: Attention, block: Block, queries: Sequence[Tensor], fill: float = -math.inf
) -> Tensor:
    terms = zip(attention.keys, queries, strict=True)
    scores = sum_of(pairs.dot(keys, block, query) for keys, query in terms)
    allowed = allowed_pairs(attention, block)
    return scores if allowed is None else native.masked(scores, allowed, fill)


def mix(attention: Attention, block: Block, weights: Tensor) -> Tensor:
    if attention.dropout is not None:
        weights = weights * attention.dropout.factors(block)
    return sum_of(
        pairs.weigh(values, block, values.collect(weights, block)) for values in attention.values
    )

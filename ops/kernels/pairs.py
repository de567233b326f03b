"""Ways to give each (query, key) pair a vector without storing one for every pair.

Attention needs three things of such vectors X: their products with a vector for each query
(`dot`), their weighted sums (`weigh`), and the gradients of both. Each layout keeps a small
`table`. It says which rows a block of pairs uses (`window`), how a value for each row becomes one
for each key (`spread`), and the transpose of that (`collect`).

Subscripts: b batch, h heads, q queries, k keys or rows of the table, d depth.
"""

from typing import NamedTuple, TypeAlias

from keras import ops

from hornwork.ops import by_id
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.tiles import Tile, Window
from hornwork.ops.types import Index, Tensor


class Block(NamedTuple):
    """A tile of queries against a tile of keys."""

    queries: Tile
    keys: Tile


class ByKey(NamedTuple):
    """X[i, j] = table[j], with table (batch, heads, keys, depth): ordinary keys and values."""

    table: Tensor

    @property
    def subscripts(self) -> str:
        return "bhkd"

    def window(self, block: Block) -> Window:
        return {2: block.keys}

    def spread(self, by_row: Tensor, block: Block) -> Tensor:
        return by_row

    def collect(self, by_key: Tensor, block: Block) -> Tensor:
        return by_key


class ByDistance(NamedTuple):
    """X[i, j] = table[num_queries − i + j], with table ([heads,] queries + keys, depth)."""

    table: Tensor
    num_queries: Index

    @property
    def subscripts(self) -> str:
        return "hkd"[-len(self.table.shape) :]

    def window(self, block: Block) -> Window:
        queries, keys = block
        start = self.num_queries - (queries.start + queries.size) + keys.start
        return {len(self.table.shape) - 2: Tile(start, queries.size + keys.size)}

    def spread(self, by_row: Tensor, block: Block) -> Tensor:
        # Read in lines that are one shorter, each line starts one place further left.
        batch, heads, queries, rows = ops.shape(by_row)
        flat = ops.reshape(by_row, (batch, heads, queries * rows))[:, :, queries:]
        lines = ops.reshape(flat, (batch, heads, queries, rows - 1))
        return tiles.read(lines, {3: Tile(0, block.keys.size)})

    def collect(self, by_key: Tensor, block: Block) -> Tensor:
        batch, heads, queries, keys = ops.shape(by_key)
        rows = queries + keys
        # The line of zeros above gives the first query's unused rows.
        lines = ops.pad(by_key, [[0, 0], [0, 0], [1, 0], [0, queries - 1]])
        flat = ops.reshape(lines, (batch, heads, (queries + 1) * (rows - 1)))
        return ops.reshape(flat[:, :, keys - 1 :], (batch, heads, queries, rows))


class ByRelation(NamedTuple):
    """X[i, j] = table[ids[i, j]], with table ([heads,] rows, depth), ids (batch, queries, keys)."""

    table: Tensor
    ids: Tensor

    @property
    def subscripts(self) -> str:
        return "hkd"[-len(self.table.shape) :]

    def window(self, block: Block) -> Window:
        return {}

    def spread(self, by_row: Tensor, block: Block) -> Tensor:
        return by_id.gather(by_row, self._ids(block))

    def collect(self, by_key: Tensor, block: Block) -> Tensor:
        return by_id.total(by_key, self._ids(block), ops.shape(self.table)[-2])

    def _ids(self, block: Block) -> Tensor:
        ids = tiles.read(self.ids, {1: block.queries, 2: block.keys})
        return ops.clip(ids, 0, ops.shape(self.table)[-2] - 1)


class ByPair(NamedTuple):
    """X[i, j] = table[i, j], with table (batch, queries, keys, depth), shared by the heads."""

    table: Tensor

    @property
    def subscripts(self) -> str:
        return "bqkd"

    def window(self, block: Block) -> Window:
        return {1: block.queries, 2: block.keys}

    def spread(self, by_row: Tensor, block: Block) -> Tensor:
        return by_row

    def collect(self, by_key: Tensor, block: Block) -> Tensor:
        return by_key


Pairs: TypeAlias = ByKey | ByDistance | ByRelation | ByPair


def _rows(pairs: Pairs, block: Block) -> Tensor:
    return tiles.read(pairs.table, pairs.window(block))


def dot(pairs: Pairs, block: Block, vectors: Tensor) -> Tensor:
    """Return vectors[i] · X[i, j], as (batch, heads, queries, keys)."""
    by_row = native.product(f"bhqd,{pairs.subscripts}->bhqk", vectors, _rows(pairs, block))
    return pairs.spread(by_row, block)


def weigh(pairs: Pairs, block: Block, collected: Tensor) -> Tensor:
    """Return Σ_j w[i, j] X[i, j], as (batch, heads, queries, depth), from `pairs.collect(w)`."""
    return native.product(f"bhqk,{pairs.subscripts}->bhqd", collected, _rows(pairs, block))


def add_gradient(
    total: Tensor, pairs: Pairs, block: Block, collected: Tensor, vectors: Tensor
) -> Tensor:
    """Add the table's gradient of Σ w[i, j] vectors[i] · X[i, j], from `pairs.collect(w)`."""
    if native.in_xla() and not native.on_gpu():
        # On a CPU, XLA copies what it transposes, so that should be the smaller result.
        collected = ops.cast(collected, vectors.dtype)
        update = native.product(f"bhqd,bhqk->{pairs.subscripts[:-2]}dk", vectors, collected)
        update = ops.swapaxes(native.barrier(update), -1, -2)
    else:
        update = native.product(f"bhqk,bhqd->{pairs.subscripts}", collected, vectors)
    return tiles.add(total, pairs.window(block), update)

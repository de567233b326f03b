"""Attention dropout that any tile can draw again, in any order, without a stored mask."""

from typing import NamedTuple, Self

import keras
from keras import ops

from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.pairs import Block
from hornwork.ops.random import own_rows
from hornwork.ops.types import Index, Tensor

# The multipliers of MurmurHash3's finalizer, as int32. Products wrap around on every backend.
MULTIPLIERS = _FIRST, _SECOND = -2048144789, -1028477387


class PairDropout(NamedTuple):
    """Each query and each key draws one integer; a hash of the two decides the pair."""

    rate: float
    by_query: Tensor
    by_key: Tensor

    @classmethod
    def draw(
        cls, rate: float, shape: tuple[Index, Index, Index, Index], seed: keras.random.SeedGenerator
    ) -> Self:
        """Draw for weights of `shape` (batch, heads, queries, keys)."""
        batch, heads, queries, keys = shape
        draws = own_rows(
            lambda rows: keras.random.randint(
                (rows, heads, queries + keys), 0, 2**31 - 1, seed=seed
            ),
            batch,
        )
        return cls(rate, draws[:, :, :queries, None], draws[:, :, None, queries:])

    def factors(self, block: Block) -> Tensor:
        """Return 0 for the block's dropped pairs and 1 / (1 − rate) for the others."""
        by_query = tiles.read(self.by_query, {2: block.queries})
        bits = (by_query ^ tiles.read(self.by_key, {3: block.keys})) * _FIRST
        bits = (bits ^ ops.right_shift(bits, 15)) * _SECOND
        kept = bits >= int(self.rate * 2**32) - 2**31
        return ops.cast(kept, "float32") * (1 / (1 - self.rate))

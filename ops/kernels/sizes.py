"""When to tile, and how finely. docs/performance.md says how these were chosen.

The path does not depend on the batch size, so a model takes one path on any number of devices.
On a CPU, tiles suit the caches. On a GPU each operation costs a launch, so they fill a budget.
"""

import math

from hornwork.ops import settings
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.types import Index

# Up to these sizes, one example's dense array is small and the dense path is faster.
DENSE_PAIRS = 256 * 256
DENSE_CLASSES = 4096

# On a CPU.
QUERY_TILE = 512
KEY_TILE = 512
DISTANCE_KEY_TILE = 1024
CENTER_TILE = 2048
LOGITS_IN_TILE = 2**21

GPU_TILE_MEGABYTES = 512
# A backward pass holds about four float32 arrays of a tile's size.
_BYTES_PER_SCORE = 16
# With fewer rows than this a product is too thin to be fast, whatever the budget.
_FEWEST_ROWS = 16
_USUAL_BATCH_TIMES_HEADS = 32


def few_pairs(queries: Index, keys: Index) -> bool:
    """A length that is free while tracing may turn out long, so it is not few."""
    is_known = isinstance(queries, int) and isinstance(keys, int)
    return settings.is_always_dense() or (is_known and queries * keys <= DENSE_PAIRS)


def few_classes(classes: int | None) -> bool:
    return settings.is_always_dense() or (classes is not None and classes <= DENSE_CLASSES)


def _scores_in_budget() -> int | None:
    """How many scores a tile may hold, or None for the CPU's sizes."""
    megabytes = settings.tile_megabytes or (native.on_gpu() and GPU_TILE_MEGABYTES)
    return min(int(megabytes * 1e6) // _BYTES_PER_SCORE, 2**31 - 1) if megabytes else None


def rows_in_tile(columns: Index, on_cpu: int) -> Index:
    """The most rows of `columns` scores each that a tile holds. With no budget it is `on_cpu`."""
    if (scores := _scores_in_budget()) is None:
        return max(on_cpu, 1)
    return tiles.larger(scores // tiles.larger(columns, 1), _FEWEST_ROWS)


def tokens_in_tile(classes: int, width: int) -> Index:
    """Each tile adds to the whole kernel's gradient, so it should not be smaller than that."""
    return rows_in_tile(classes, on_cpu=max(LOGITS_IN_TILE // classes, width))


def head_tile(heads: int) -> int:
    """How many heads a block holds. XLA's loops are cheap enough to keep to one, in the cache."""
    return 1 if native.in_xla() and _scores_in_budget() is None else heads


def attention_tile(batch: Index, heads: int, keys: Index, by_distance: bool) -> tuple[Index, Index]:
    """The most queries and keys in a block, which holds `heads` of the whole batch."""
    if (scores := _scores_in_budget()) is None:
        if by_distance:  # The fewer its queries, the fewer of a block's distances go unused.
            return max(QUERY_TILE // (2 if heads == 1 else 4), 2), DISTANCE_KEY_TILE
        return max(QUERY_TILE // min(heads, 4), 2), KEY_TILE
    # Four keys for each query: a block's distances then outnumber its keys by only a quarter.
    matrices = batch * heads if isinstance(batch, int) else _USUAL_BATCH_TIMES_HEADS
    key_tile = max(math.isqrt(4 * scores // max(matrices, 1)), _FEWEST_ROWS)
    return rows_in_tile(batch * heads * tiles.smaller(key_tile, keys), QUERY_TILE), key_tile

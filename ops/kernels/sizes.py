"""When to tile, and how finely. docs/performance.md says how these were chosen.

On a CPU, tiles suit the caches, and the path does not depend on the batch size. On a GPU each
operation costs a launch, so tiles fill a budget, and what fits the budget whole is not tiled.
"""

import math
from collections.abc import Sequence

from hornwork.ops import settings
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.kernels.tiles import Tiling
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
# Tensor cores work on sides in multiples of this. For other sides, XLA would pad a copy.
_ALIGNMENT = 16
# Strips of queries are unrolled, so many of them would be slow to compile.
_MOST_STRIPS = 16


def few_pairs(queries: Index, keys: Index) -> bool:
    """Return whether to use dense attention. A dynamic length may be long, so it is not few."""
    is_known = isinstance(queries, int) and isinstance(keys, int)
    return settings.is_always_dense() or (is_known and queries * keys <= DENSE_PAIRS)


def few_classes(classes: int | None) -> bool:
    return settings.is_always_dense() or (classes is not None and classes <= DENSE_CLASSES)


def _budget() -> int:
    """Return a kernel's scratch memory in bytes, or 0 to use the CPU's tile sizes."""
    return int((settings.tile_megabytes or (native.on_gpu() and GPU_TILE_MEGABYTES)) * 1e6)


def _scores_in_budget() -> int | None:
    """Return how many scores a tile may hold, or None to use the CPU's tile sizes."""
    return min(_budget() // _BYTES_PER_SCORE, 2**31 - 1) if _budget() else None


def tiling(length: Index, limit: Index) -> Tiling:
    """Return tiles of at most `limit`, aligned for tensor cores if there is a budget."""
    if not _budget() or not isinstance(limit, int) or limit < _ALIGNMENT:
        return Tiling(length, limit)
    if isinstance(length, int) and length <= limit:
        return Tiling(length, limit)
    return Tiling(length, limit - limit % _ALIGNMENT, _ALIGNMENT)


def logits_fit(rows: Index, classes: Index, width: int) -> bool:
    """Return whether a head's dense form fits the budget, with its copies of the weights."""
    is_known = isinstance(rows, int) and isinstance(classes, int)
    return is_known and classes * (rows + width // 2) <= (_scores_in_budget() or -1)


def classes_in_tile(rows: Index, width: int, on_cpu: int) -> Index:
    """Return how many classes a tile may hold.

    For each row and each weight, a class takes a float32 and a half: 6 of a score's 16 bytes.
    """
    return rows_in_tile(((rows + width) * 6 + 15) // _BYTES_PER_SCORE, on_cpu)


def rows_in_tile(columns: Index, on_cpu: int) -> Index:
    """Return how many rows of `columns` scores a tile may hold, or `on_cpu` with no budget."""
    if (scores := _scores_in_budget()) is None:
        return max(on_cpu, 1)
    return tiles.larger(scores // tiles.larger(columns, 1), _FEWEST_ROWS)


def tokens_in_tile(classes: int, width: int) -> Index:
    """Return how many tokens a tile may hold.

    Each tile adds to the kernel's whole gradient, so a tile should be no smaller than the kernel.
    """
    return rows_in_tile(classes, on_cpu=max(LOGITS_IN_TILE // classes, width))


def attention_strips(shape: Sequence[Index], weight_bytes: int, terms: int) -> Tiling | None:
    """Return query strips in which attention can keep all its weights, or None if over budget.

    Args:
        shape: (batch, heads, queries, keys).
        weight_bytes: the size of one weight.
        terms: the number of products that a score is the sum of.
    """
    if not all(isinstance(size, int) and size for size in shape):
        return None
    batch, heads, queries, keys = shape
    free = _budget() - math.prod(shape) * weight_bytes
    # Lining a second term up with the keys takes copies. These figures are from XLA's plans.
    rows = free // (batch * heads * keys * (5 if terms == 1 else 20))
    strips = tiling(queries, max(rows, 1))
    return strips if rows > 0 and strips.count <= _MOST_STRIPS else None


def head_tile(heads: int) -> int:
    """Return how many heads a block holds. XLA's loops are cheap enough for one, in the cache."""
    return 1 if native.in_xla() and _scores_in_budget() is None else heads


def attention_tile(batch: Index, heads: int, keys: Index, by_distance: bool) -> tuple[Index, Index]:
    """Return the most queries and keys in a block that holds `heads` heads of the whole batch."""
    if (scores := _scores_in_budget()) is None:
        if by_distance:  # The fewer its queries, the fewer of a block's distances go unused.
            return max(QUERY_TILE // (2 if heads == 1 else 4), 2), DISTANCE_KEY_TILE
        return max(QUERY_TILE // min(heads, 4), 2), KEY_TILE
    # Four keys for each query: a block's distances then outnumber its keys by only a quarter.
    matrices = batch * heads if isinstance(batch, int) else _USUAL_BATCH_TIMES_HEADS
    key_tile = max(math.isqrt(4 * scores // max(matrices, 1)), _FEWEST_ROWS)
    return rows_in_tile(batch * heads * tiles.smaller(key_tile, keys), QUERY_TILE), key_tile

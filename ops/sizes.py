"""When to tile, and how finely. docs/performance.md says how these were chosen.

No choice depends on the batch size, so a model takes one path on any number of devices.
"""

import contextlib
import contextvars
from collections.abc import Iterator

from hornwork.ops.types import Index

# Up to these sizes, one example's dense array is small and the dense path is faster.
DENSE_PAIRS = 256 * 256
DENSE_CLASSES = 4096

QUERY_TILE = 512
KEY_TILE = 512
CENTER_TILE = 2048
LOGITS_IN_TILE = 2**21

_always_dense = contextvars.ContextVar("always_dense", default=False)


@contextlib.contextmanager
def always_dense() -> Iterator[None]:
    """For second derivatives, which would keep every tile, and which XLA's loops do not have."""
    token = _always_dense.set(True)
    try:
        yield
    finally:
        _always_dense.reset(token)


def is_always_dense() -> bool:
    return _always_dense.get()


def few_pairs(queries: Index, keys: Index) -> bool:
    """A length that is free while tracing may turn out long, so it is not few."""
    is_known = isinstance(queries, int) and isinstance(keys, int)
    return _always_dense.get() or (is_known and queries * keys <= DENSE_PAIRS)


def few_classes(classes: int | None) -> bool:
    return _always_dense.get() or (classes is not None and classes <= DENSE_CLASSES)


def query_tile(heads: int) -> int:
    """A block holds all heads, so with more of them fewer queries fit in the cache."""
    return max(QUERY_TILE // min(heads, 4), 2)

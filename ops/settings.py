"""Kernel settings, which affect only speed, memory and rounding.

Users' choices are process-wide, since TensorFlow traces each replica in a thread of its own.
"""

import contextlib
import contextvars
from collections.abc import Iterator

from hornwork.ops import checks

tile_megabytes: float | None = None
fused_attention = True
kernels_may_compile = True  # In a step that TensorFlow does not compile as a whole.
_always_dense = contextvars.ContextVar("always_dense", default=False)


@contextlib.contextmanager
def always_dense() -> Iterator[None]:
    """Turn tiling off, for second derivatives.

    They would keep every tile, and XLA's loops do not support them.
    """
    token = _always_dense.set(True)
    try:
        yield
    finally:
        _always_dense.reset(token)


def is_always_dense() -> bool:
    return _always_dense.get()


@contextlib.contextmanager
def restoring() -> Iterator[None]:
    """Restore the settings when the context exits."""
    global tile_megabytes, fused_attention, kernels_may_compile
    previous = tile_megabytes, fused_attention, kernels_may_compile
    try:
        yield
    finally:
        tile_megabytes, fused_attention, kernels_may_compile = previous


def set_tile_budget(megabytes: float | None) -> None:
    """Size the tiles of each kernel to about this much scratch memory.

    None restores the default: 512 MB on a GPU, and on a CPU tiles that suit its caches. A step that
    is already compiled keeps its tiles, so call this before `fit`.
    """
    global tile_megabytes
    if megabytes is not None:
        megabytes = checks.number("megabytes", megabytes, above=0)
    tile_megabytes = megabytes


def set_fused_attention(enabled: bool) -> None:
    """Allow or forbid fused kernels: the vendors' attention, and Hornwork's own in Triton.

    They are allowed by default. A step that is already compiled keeps its kernels, so call this
    before `fit`.
    """
    global fused_attention
    fused_attention = checks.boolean("enabled", enabled)

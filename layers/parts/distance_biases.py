"""Biases of attention scores that depend on the distance alone."""

import functools
import math

import numpy as np


@functools.cache
def bucket_table(count: int, farthest: int, is_causal: bool) -> np.ndarray:
    """Return T5's bucket for each distance back from the query, from −`farthest` to `farthest`.

    Half of a direction's buckets hold one distance each, and the rest grow geometrically. Unless
    causal, later keys have the second half of all buckets (Raffel et al., 2020).
    """
    distances = np.arange(-farthest, farthest + 1)
    each_way = count if is_causal else count // 2
    exact, sizes = each_way // 2, np.abs(distances)
    steps = np.log(np.maximum(sizes, exact) / exact) / math.log(farthest / exact)
    far = exact + (steps * (each_way - exact) + 1e-9).astype(int)  # An edge must not round down.
    buckets = np.where(sizes < exact, sizes, np.minimum(far, each_way - 1))
    later = 0 if is_causal else buckets + each_way
    return np.where(distances < 0, later, buckets).astype("int32")


def alibi_slopes(heads: int) -> np.ndarray:
    """Return ALiBi's slopes: a geometric sequence down to 2⁻⁸ (Press, Smith and Lewis, 2022).

    Heads past a power of two take every second slope of the sequence that is twice as long.
    """
    whole = 2 ** int(math.log2(heads))
    steps = [*range(2, 2 * whole + 1, 2), *range(1, 2 * (heads - whole), 2)]
    return np.exp2(-4 * np.array(steps) / whole).astype("float32")

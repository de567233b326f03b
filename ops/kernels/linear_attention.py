"""Attention without a softmax, whose sums over keys can be shared between queries.

Queries are (batch, queries, ...) and keys and values (batch, keys, ...). Results are float32.
"""

from typing import Any

import keras
from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.kernels import sizes
from hornwork.ops.types import Tensor


def dot_product_mean(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return mean_j (q_i · k_j) v_j, with the products in the cheaper order."""
    length, depth = keys.shape[1:]
    count = ops.cast(ops.shape(keys)[1], "float32")
    if length is not None and length <= depth:
        scores, excess = _rounded(
            native.product("bqd,bkd->bqk", queries, keys) / count, values.dtype
        )
        return native.product("bqk,bke->bqe", scores, values) * excess
    summary, excess = _rounded(native.product("bkd,bke->bde", keys, values) / count, values.dtype)
    return native.product("bqd,bde->bqe", queries, summary) * excess


def _rounded(sums: Tensor, dtype: Any) -> tuple[Tensor, Tensor]:
    """Cast float32 `sums` to `dtype`, and return each example's divisor that keeps it in range."""
    if keras.backend.standardize_dtype(dtype) != "float16":
        return ops.cast(sums, dtype), 1.0
    largest = ops.stop_gradient(ops.max(ops.abs(sums), axis=(1, 2), keepdims=True))
    excess = ops.maximum(largest / 2**15, 1.0)
    return ops.cast(sums / excess, dtype), excess


def rectified_sum_mean(a: Tensor, b: Tensor, values: Tensor) -> Tensor:
    """Return mean_j relu(a_i + b_j) v_j in N log N time.

    a (batch, queries) and b (batch, keys) are float32.

    The keys with −b_j < a_i are a prefix of the sorted keys, and over them the sum is
    a_i Σ v_j + Σ b_j v_j. Sorting the queries in with the keys finds each one's prefix.
    """
    queries, keys = ops.shape(a)[1], ops.shape(b)[1]
    values = ops.cast(values, "float32") / ops.cast(keys, "float32")
    if sizes.few_pairs(queries, keys):
        return ops.matmul(ops.relu(a[:, :, None] + b[:, None, :]), values)
    return sharding.per_device(_by_prefixes, (a, b, values), ("b", "b", "b"), "b")


def _by_prefixes(a: Tensor, b: Tensor, values: Tensor) -> Tensor:
    queries = ops.shape(a)[1]
    # The sort is stable and queries come first, so a tie is off, as relu's gradient at 0 is.
    order = ops.argsort(ops.stop_gradient(ops.concatenate([a, -b], axis=1)), axis=1)
    terms = ops.concatenate([values, b[:, :, None] * values], axis=-1)
    terms = ops.pad(terms, [[0, 0], [queries, 0], [0, 0]])
    prefixes = ops.cumsum(_take_rows(terms, order), axis=1)
    sums = _take_rows(prefixes, ops.argsort(order, axis=1)[:, :queries])
    plain, weighted = ops.split(sums, 2, axis=-1)
    return a[:, :, None] * plain + weighted


def _take_rows(x: Tensor, rows: Tensor) -> Tensor:
    batch, length, depth = ops.shape(x)
    first_rows = ops.arange(batch, dtype="int32")[:, None] * length
    return ops.take(ops.reshape(x, (-1, depth)), rows + first_rows, axis=0)

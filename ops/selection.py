"""Top-k selection over the global batch by radix counts, which replicas can sum."""

from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.types import Index, Tensor

# A non-negative float's 31 bits order as the float does. These cut them into three digits.
_DIGIT_BITS = (11, 10, 10)


def top_k_mask(values: Tensor, is_valid: Tensor, k: Index) -> Tensor:
    """Mark the `k` largest valid values of all replicas, and any that tie with the last of them.

    Values are float32 and not negative. NaN counts as the largest, so that it is never hidden.
    """
    keys, cutoff = _keys_and_bar(values, is_valid, k)
    return keys >= cutoff


def top_k_weights(values: Tensor, is_valid: Tensor, k: Index) -> Tensor:
    """Return `top_k_mask` as weights that sum to at most `k`. Ties share the remainder."""
    keys, cutoff = _keys_and_bar(values, is_valid, k)
    is_above, is_tied = keys > cutoff, ops.equal(keys, cutoff)
    room = ops.cast(k - global_count(is_above), "float32")
    share = ops.minimum(room / ops.cast(ops.maximum(global_count(is_tied), 1), "float32"), 1.0)
    return ops.where(is_tied, share, ops.cast(is_above, "float32"))


def _keys_and_bar(values: Tensor, is_valid: Tensor, k: Index) -> tuple[Tensor, Tensor]:
    """Return integer keys that sort like the values, and the k-th largest key."""
    keys = ops.where(is_valid, native.float_bits(ops.abs(ops.stop_gradient(values))), -1)
    # Each round fixes the next digit of the k-th largest key, among the keys that agree so far.
    cutoff, shift = 0, sum(_DIGIT_BITS)
    for bits in _DIGIT_BITS:
        shift, bins = shift - bits, 2**bits
        # Keys below and above those that agree so far fall in a first and a last bin.
        digits = ops.right_shift(keys, shift)
        digits -= cutoff * bins - 1
        digits = ops.clip(digits, 0, bins + 1)
        counts = native.replica_sum(native.histogram(digits, bins + 2))
        at_least = ops.sum(counts) - ops.cumsum(counts)[:bins]
        cutoff = cutoff * bins + ops.maximum(ops.sum(ops.cast(at_least >= k, "int32")) - 1, 0)
    return keys, cutoff


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Run Keras' `top_k` of (batch, ..., n) per device, so that XLA does not gather the batch."""
    return sharding.per_device(lambda x: tuple(ops.top_k(x, k)), (x,), ("b",), ("b", "b"))


def count_times(count: Tensor, ratio: float) -> Tensor:
    """Return ⌊count · ratio⌋, nudged so that 0.7 of 10 is 7 although float32 rounds 0.7 down."""
    product = ops.cast(count, "float32") * (ratio * (1 + 2e-7))
    return ops.cast(ops.minimum(product, 2.0**31 - 128), "int32")


def global_count(mask: Tensor) -> Tensor:
    return native.replica_sum(ops.sum(ops.cast(mask, "int32")))


def global_mean(values: Tensor, is_kept: Tensor) -> Tensor:
    """Return this replica's term of the mean of all kept values, or 0 if none is kept.

    The mean of the replicas' terms is the global mean.
    """
    count = ops.cast(ops.maximum(global_count(is_kept), 1), "float32")
    return ops.sum(ops.where(is_kept, values, 0.0)) * native.replica()[1] / count

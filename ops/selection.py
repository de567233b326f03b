"""The hardest k of a batch, found by counting: no sort, and replicas can add their counts."""

from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.types import Index, Tensor

# A non-negative float's 31 bits order as the float does. These cut them into three digits.
_DIGIT_BITS = (11, 10, 10)


def among_largest(values: Tensor, is_valid: Tensor, k: Index) -> Tensor:
    """Mark the `k` largest valid values of all replicas, and any that tie with the last of them.

    Values are float32 and not negative. NaN counts as the largest, so that it is never hidden.
    """
    keys, bar = _keys_and_bar(values, is_valid, k)
    return keys >= bar


def shares_of_largest(values: Tensor, is_valid: Tensor, k: Index) -> Tensor:
    """As `among_largest`, but as weights whose sum is at most `k`: ties share the last places."""
    keys, bar = _keys_and_bar(values, is_valid, k)
    is_above, is_tied = keys > bar, ops.equal(keys, bar)
    room = ops.cast(k - global_count(is_above), "float32")
    share = ops.minimum(room / ops.cast(ops.maximum(global_count(is_tied), 1), "float32"), 1.0)
    return ops.where(is_tied, share, ops.cast(is_above, "float32"))


def _keys_and_bar(values: Tensor, is_valid: Tensor, k: Index) -> tuple[Tensor, Tensor]:
    """Integers that order as the values do, and the k-th largest of them."""
    keys = ops.where(is_valid, native.float_bits(ops.abs(ops.stop_gradient(values))), -1)
    # Each round fixes the next digit of the k-th largest key, among the keys that agree so far.
    bar, shift = 0, sum(_DIGIT_BITS)
    for bits in _DIGIT_BITS:
        shift, bins = shift - bits, 2**bits
        # Keys below and above those that agree so far fall in a first and a last bin.
        digits = ops.right_shift(keys, shift)
        digits -= bar * bins - 1
        digits = ops.clip(digits, 0, bins + 1)
        counts = native.replica_sum(native.histogram(digits, bins + 2))
        at_least = ops.sum(counts) - ops.cumsum(counts)[:bins]
        bar = bar * bins + ops.maximum(ops.sum(ops.cast(at_least >= k, "int32")) - 1, 0)
    return keys, bar


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Keras' `top_k` of (batch, ..., n), for which XLA would otherwise gather the whole batch."""
    return sharding.per_device(lambda x: tuple(ops.top_k(x, k)), (x,), ("b",), ("b", "b"))


def count_times(count: Tensor, ratio: float) -> Tensor:
    """⌊count · ratio⌋. The nudge makes 0.7 of 10 come to 7, though 0.7 in float32 is less."""
    product = ops.cast(count, "float32") * (ratio * (1 + 2e-7))
    return ops.cast(ops.minimum(product, 2.0**31 - 128), "int32")


def global_count(mask: Tensor) -> Tensor:
    return native.replica_sum(ops.sum(ops.cast(mask, "int32")))


def global_mean(values: Tensor, is_kept: Tensor) -> Tensor:
    """This replica's term, whose mean over the replicas is the mean of all kept values, or 0."""
    count = ops.cast(ops.maximum(global_count(is_kept), 1), "float32")
    return ops.sum(ops.where(is_kept, values, 0.0)) * native.replica()[1] / count

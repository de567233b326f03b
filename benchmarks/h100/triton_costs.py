"""The bytes and products of one launch of each Triton kernel, from its arguments.

As for XLA's own kernels, an array counts once for each launch that reads or writes it. Programs
that load the same tile are taken to find it in the L2 cache.
"""

import math
from collections.abc import Sequence
from typing import Any

# Products of a block's size and a head's depth: with the keys or values, and with the table.
_ATTENTION_PRODUCTS = {None: (2, 2), "rows": (3, 4), "columns": (4, 2), "diagonals": (2, 4)}


def _bytes(arrays: Sequence[Any]) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)


def of_launch(name: str, inputs: Sequence, outputs: Sequence, scalars: dict) -> tuple[int, int]:
    """Return the bytes moved and the floating-point operations of the products."""
    if name.startswith("attention"):
        # The benchmark is causal and square, so the blocks up to the diagonal are visited.
        side = -(-scalars["queries"] // scalars["N"])
        pairs = math.prod(inputs[0].shape[:2]) * side * (side + 1) // 2 * scalars["N"] ** 2
        with_keys, with_table = _ATTENTION_PRODUCTS[scalars.get("ALONG")]
        depths = with_keys * scalars["DEPTH"] + with_table * scalars["POSITION_DEPTH"]
        return _bytes([*inputs, *outputs]), 2 * pairs * depths
    rows, width, classes = scalars["rows"], scalars["width"], scalars["classes"]
    part = min(scalars["strip"], classes)
    arrays = [*inputs, *outputs, *outputs[: name in ("softmax_sums", "row_gradients")]]
    if name == "weight_gradients" and not scalars["SCALE"]:
        del arrays[2]  # The weights are read only to normalize.
    moved = sum(_bytes([x]) * (part / classes if classes in x.shape else 1) for x in arrays)
    return int(moved), 2 * rows * part * width * (name != "staged_weights")

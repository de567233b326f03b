"""A metric's counts, exact on backends that have no 64-bit numbers."""

from typing import Any

import keras
import numpy as np
from keras import ops

from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.kernels import tiles
from hornwork.ops.labels import class_ids, nan_unless, without_last_axis
from hornwork.ops.types import Tensor

# A count is three float32 digits. With this base, the digits of 256 replicas still add exactly.
_BASE = 2**16


def histogram(cells: Tensor, is_counted: Tensor, size: int) -> Tensor:
    """Count how often each cell from 0 to `size` − 1 occurs, as int32."""
    cells = ops.ravel(ops.where(is_counted, cells, size))
    return native.histogram(cells, size + 1)[:size]


class PixelCounts(keras.Metric):
    """An abstract metric over a table of counts, whose memory does not grow with the pixels."""

    def __init__(
        self, num_classes: int, ignore_class: int | None, shape: tuple[int, ...], name: str
    ) -> None:
        super().__init__("float32", name)
        self.num_classes, self.ignore_class = num_classes, checks.ignored_class(ignore_class)
        self._digits = self.add_variable((3, *shape), "zeros", name="digits")
        self._bad_values = self.add_variable((), "zeros", name="bad_values")

    def counts(self) -> np.ndarray:
        """Return the exact table of counts, as int64."""
        digits = np.asarray(ops.convert_to_numpy(self._digits), np.float64)
        return np.round(digits.T * _BASE ** np.arange(3.0)).astype(np.int64).sum(axis=-1).T

    def _labels(
        self, labels: Tensor, shape: tuple, sample_weight: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the class ids, and a mask of the pixels that count."""
        labels = without_last_axis(labels, len(shape))
        ids, is_class = class_ids(labels, shape, self.num_classes)
        conditions = [ops.ones_like(is_class) if mask is None else ops.cast(mask, "bool")]
        if self.ignore_class is not None:
            conditions.append(ops.not_equal(ops.cast(labels, "int32"), self.ignore_class))
        if sample_weight is not None:
            weights = without_last_axis(sample_weight, len(shape))
            checks.shape("sample_weight", weights.shape, shape[: len(weights.shape)])
            new_axes = [None] * (len(shape) - len(weights.shape))
            conditions.append(ops.not_equal(weights, 0)[(..., *new_axes)])
        is_counted = tiles.all_of(*conditions)
        self._note_bad_values(is_counted & ~is_class)
        return ids, is_counted

    def _note_bad_values(self, is_bad: Tensor) -> None:
        self._bad_values.assign_add(ops.cast(ops.any(is_bad), "float32"))

    def _add(self, counts: Tensor) -> None:
        low, middle, high = ops.unstack(self._digits.value)
        low = low + ops.cast(counts % _BASE, "float32")
        middle = middle + ops.cast(counts // _BASE, "float32") + ops.floor(low / _BASE)
        high = high + ops.floor(middle / _BASE)
        self._digits.assign(ops.stack([ops.mod(low, _BASE), ops.mod(middle, _BASE), high]))

    def _rounded_counts(self) -> Tensor:
        low, middle, high = ops.unstack(self._digits.value)
        return low + float(_BASE) * (middle + float(_BASE) * high)

    def _unless_bad_values(self, value: Tensor) -> Tensor:
        return nan_unless(ops.equal(self._bad_values, 0), value)

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("num_classes", "ignore_class", "name")}

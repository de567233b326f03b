"""A margin head whose optimizer sees only a step's sampled centres.

Those are copied into a small trainable weight before the step, and back after it. So Keras' own
step, with its loss scaling, clipping and sums over devices, never meets the whole table.
"""

import functools
import random
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hornwork.layers import MarginSoftmaxHead
from hornwork.layers.parts.centers import DEVIATION
from hornwork.ops import checks
from hornwork.ops.backends import native
from hornwork.ops.kernels import cosines, tiles
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.sampling import ClassSample, sample_by_strata
from hornwork.ops.types import Tensor

# A batch's own classes are kept even past the sample's share, so there is room for at least these.
FEWEST_SLOTS = 4096

# A weight for all classes, and the one that holds its rows for the sampled classes.
Swap = tuple[keras.Variable, keras.Variable]


def _normal_on_host(shape: tuple[int, int], dtype: str) -> Tensor:
    """A backend's own draw would take up to four times the centres' memory."""
    rng = np.random.default_rng(random.getrandbits(64))  # Keras seeds its initializers likewise.
    centers = rng.standard_normal(shape, np.float32)
    centers *= DEVIATION
    return ops.convert_to_tensor(centers, dtype)


class SparseMarginHead(MarginSoftmaxHead):
    """Its `centers` are not trainable. They learn through `sampled_centers`."""

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        if self.sample_rate == 1:
            checks.refuse("sample_rate", "below 1 with `sparse_updates`", self.sample_rate)
        self.slots = min(max(self._budget, FEWEST_SLOTS), self.num_classes)

    def _add_centers(self, width: int) -> None:
        add = functools.partial(self.add_weight, autocast=False)
        rows, sampled_rows = self.num_classes * self.sub_centers, self.slots * self.sub_centers
        self.centers = add((rows, width), _normal_on_host, trainable=False, name="centers")
        self.sampled_centers = add((sampled_rows, width), "zeros", name="sampled_centers")

    def sample(self, labels: Tensor) -> ClassSample:
        """A sample that fits the slots. A bad label's index is −1."""
        ids, is_valid = class_ids(labels, (None,), self.num_classes)
        classes, used, indices = sample_by_strata(ids, self.num_classes, self._budget, self._seeds)
        if isinstance(count := ops.shape(classes)[0], int) and count > self.slots:
            raise ValueError(
                f"With `sparse_updates`, a batch may hold at most {self.slots:,} examples here. "
                "Lower the batch size, or raise `sample_rate`."
            )
        indices = ops.where(is_valid & (used <= self.slots), indices, -1)
        return ClassSample(classes[: self.slots], used, indices)

    def sample_losses(self, embeddings: Tensor, sample: ClassSample) -> tuple[Tensor, Tensor]:
        """The losses and the hits, once `swap_in` has fetched the sample's centres."""
        rows = tiles.Tile(0, ops.shape(sample.classes)[0] * self.sub_centers)
        centers = tiles.read(ops.convert_to_tensor(self.sampled_centers), {0: rows})
        is_valid = sample.labels >= 0
        loss, hits = self._losses_and_hits(
            embeddings, centers, ops.maximum(sample.labels, 0), sample.used, training=True
        )
        return nan_unless(is_valid, loss), ops.cast(is_valid & hits, "float32")

    def swap_in(self, sample: ClassSample, states: Sequence[Swap]) -> None:
        rows, _ = self._rows(sample)
        for whole, sampled in [(self.centers, self.sampled_centers), *states]:
            sampled.assign(native.read_rows(whole, rows))

    def swap_out(self, sample: ClassSample, states: Sequence[Swap]) -> None:
        rows, sources = self._rows(sample)
        for whole, sampled in [(self.centers, self.sampled_centers), *states]:
            native.write_rows(whole, rows, ops.take(sampled, sources, axis=0))

    def _rows(self, sample: ClassSample) -> list[Tensor]:
        """For each slot's rows, their index in the whole weight and in the sampled one.

        Spare slots stand for the first, so that all writes to a row agree.
        """
        slots = ops.arange(self.slots, dtype="int32")
        slots = ops.where(slots < sample.used, slots, 0)
        return [
            ops.ravel(cosines.class_rows(x, self.sub_centers))
            for x in (ops.take(sample.classes, slots), slots)
        ]

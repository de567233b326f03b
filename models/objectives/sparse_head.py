"""A margin head whose optimizer sees only a step's sampled centers.

The sampled centers are copied into a small trainable weight before the step, and back after it. So
Keras' own step, with its loss scaling, clipping and sums over devices, never touches the whole
table.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import keras
from keras import ops

from hornwork.layers import MarginSoftmaxHead
from hornwork.layers.parts.centers import LowMemoryNormal, add_rows_by_class
from hornwork.ops import checks, sharding
from hornwork.ops.kernels import cosines, tiles
from hornwork.ops.kernels.gradients import with_backward
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.sampling import ClassSample, slots_per_device
from hornwork.ops.types import Tensor

# The minimum number of slots. A batch's classes are kept even beyond the sample rate.
FEWEST_SLOTS = 4096

# A weight for all classes, and the one that holds its rows for the sampled classes.
Swap = tuple[keras.Variable, keras.Variable]

CUSTOM_LOOP_ERROR = (
    "With `sparse_updates`, the centers learn only in `fit` or `train_on_batch`. In a training "
    "loop of your own, turn that option off. To keep the centers fixed, pass `training=False`."
)


def _refuse_own_loop(*_: Any) -> NoReturn:
    raise ValueError(CUSTOM_LOOP_ERROR)


class SparseMarginHead(MarginSoftmaxHead):
    """A margin head whose `centers` are not trainable, and learn through `sampled_centers`."""

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        if self.sample_rate == 1:
            checks.refuse("sample_rate", "below 1 with `sparse_updates`", self.sample_rate)

    def call(
        self,
        embeddings: Tensor,
        labels: Tensor,
        training: bool | None = None,
        return_hits: bool = False,
    ) -> Tensor:
        if training is not False and self.trainable:
            (embeddings,) = with_backward(lambda x: (ops.copy(x),), _refuse_own_loop, embeddings)
        return super().call(embeddings, labels, bool(training), return_hits)

    def _add_centers(self, width: int) -> None:
        shape = self.num_classes * self.sub_centers, width
        self.centers = add_rows_by_class(
            self, "centers", shape, self._padded_rows(), LowMemoryNormal(), trainable=False
        )
        slots = padded_slots = min(max(self._budget, FEWEST_SLOTS), self.num_classes)
        if (devices := sharding.device_count()) > 1:
            each = self._classes_per_device()
            padded_slots = devices * slots_per_device(
                self.num_classes, self._budget, FEWEST_SLOTS, each
            )
        self.sampled_centers = add_rows_by_class(
            self,
            "sampled_centers",
            (slots * self.sub_centers, width),
            padded_slots * self.sub_centers,
            keras.initializers.Zeros(),
        )

    @property
    def _slots(self) -> int:
        """The number of sampled classes that each device has room for."""
        return self.sampled_centers.shape[0] // (self.sub_centers * sharding.device_count())

    def sample(self, labels: Tensor) -> ClassSample:
        """Return a class sample that fits the slots. An invalid label's index is −1."""
        ids, is_valid = class_ids(labels, (None,), self.num_classes)
        classes, used, indices = self._sample(ids)
        devices = sharding.device_count()
        if isinstance(count := ops.shape(classes)[0], int) and count > devices * self._slots:
            most = self._slots if devices == 1 else FEWEST_SLOTS
            raise ValueError(
                f"With `sparse_updates`, a batch may hold at most {most:,} examples here. "
                "Lower the batch size."
            )
        indices = ops.where(is_valid & ops.all(used <= self._slots), indices, -1)
        return ClassSample(classes[: devices * self._slots], used, indices)

    def sample_losses(self, embeddings: Tensor, sample: ClassSample) -> tuple[Tensor, Tensor]:
        """Return the losses and top-1 hits. Call `swap_in` first to fetch the sample's centers."""

        def filled_slots(centers: Tensor, classes: Tensor) -> Tensor:
            return tiles.read(centers, {0: tiles.Tile(0, ops.shape(classes)[0] * self.sub_centers)})

        arguments = ops.convert_to_tensor(self.sampled_centers), sample.classes
        centers = sharding.per_device(filled_slots, arguments, ("c", "c"), "c")
        is_valid = sample.labels >= 0
        loss, hits = self._losses_and_hits(
            embeddings, centers, ops.maximum(sample.labels, 0), sample.used, training=True
        )
        return nan_unless(is_valid, loss), ops.cast(is_valid & hits, "float32")

    def swap_in(self, sample: ClassSample, states: Sequence[Swap]) -> None:
        rows = self._rows(sample)
        for whole, sampled in [(self.centers, self.sampled_centers), *states]:
            sharding.read_own_rows(whole, rows, into=sampled)

    def swap_out(self, sample: ClassSample, states: Sequence[Swap]) -> None:
        """Write the sampled rows back, and clear the slots.

        The slots' order would otherwise make a checkpoint depend on the devices.
        """
        rows, count = self._rows(sample), sample.used * self.sub_centers
        for whole, sampled in [(self.centers, self.sampled_centers), *states]:
            sharding.write_own_rows(whole, rows, ops.convert_to_tensor(sampled), count)
            sampled.assign(ops.zeros(sampled.shape, sampled.dtype))

    def _rows(self, sample: ClassSample) -> Tensor:
        """Return the index of each slot's rows in the device's shard of the centers."""
        count = self._slots

        def on_device(classes: Tensor, used: Tensor) -> Tensor:
            slots = ops.arange(count, dtype="int32")
            classes = ops.take(classes, ops.where(slots < used, slots, 0))
            return ops.ravel(cosines.class_rows(classes, self.sub_centers))

        return sharding.per_device(on_device, (sample.classes, sample.used), ("c", "c"), "c")

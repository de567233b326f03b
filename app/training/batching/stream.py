"""Training batches from a user's own dataset."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import progress
from hornwork.core.errors import UserError
from hornwork.training import devices
from hornwork.training.batching import datasets
from hornwork.training.batching.prefetcher import BatchSource

_BATCHES_FOR_SHAPES = 3


class Stream(BatchSource):
    """Its batches are the dataset's own, after `weigh`. An epoch is a pass, or else `steps`."""

    def __init__(
        self, dataset: Any, steps: int | None, seed: int, weigh: Callable[[tuple], tuple]
    ) -> None:
        self._dataset, self._weigh, self._devices = dataset, weigh, devices.current()
        self._length = datasets.length(dataset)
        if self._length is None and not steps:
            bar, self._length = progress("Counting batches"), 0
            for _ in self._pass(None):
                bar.update()
                self._length += 1
        if self._length == np.inf and not steps:
            raise UserError("The dataset has no end. Give `steps_per_epoch`.")
        self.seed, self.steps = seed, steps or int(self._length or 0)
        samples = list(itertools.islice(self._pass(None), _BATCHES_FOR_SHAPES))
        if not samples:
            raise UserError("The dataset has no batches.")
        self.example, self.size = samples[0][0], datasets.rows_in(samples[0])
        self.count = self.steps * self.size
        self._shapes = self._common_shapes([self._for_devices(x) for x in samples])
        self._batches: Iterator[tuple] = iter(())
        self._next_step = -1

    def part(self, step: int, index: int) -> tuple:
        is_jump, self._next_step = step != self._next_step, step + 1
        if is_jump:
            self._batches = self._from(step)
        batch = next(self._batches)
        if is_jump:
            self._check_processes_agree(batch)
        batch = self._for_devices(batch)
        for x, shape in zip(tf.nest.flatten(batch), self._shapes, strict=True):
            if not shape.is_compatible_with(x.shape):
                raise UserError(
                    f"A batch holds an array of {x.shape}, where the first ones had {shape}. Pad "
                    "them to one shape."
                )
        return batch

    def shapes(self, arrays: Sequence[np.ndarray]) -> list[tuple]:
        return [tuple(x) for x in self._shapes]

    def _pass(self, number: int | None) -> Iterator[tuple]:
        rng = None if number is None else np.random.default_rng([self.seed, number])
        return map(self._weigh, datasets.one_pass(self._dataset, rng))

    def _from(self, step: int) -> Iterator[tuple]:
        is_counted = self._length not in (None, np.inf)
        passes, skipped = divmod(step, int(self._length or 1)) if is_counted else (0, step)
        for _ in range(passes):
            datasets.skip_pass(self._dataset)
        batches = itertools.chain.from_iterable(map(self._whole_pass, itertools.count(passes)))
        bar = progress("Skipping the batches that were trained on", skipped)
        for _ in itertools.islice(batches, skipped):
            bar.update()
        return batches

    def _whole_pass(self, number: int) -> Iterator[tuple]:
        """It reads one batch ahead, so that the dataset sees its last pass end too."""
        count = 0
        for batch, _ in itertools.pairwise(itertools.chain(self._pass(number), [()])):
            count += 1
            yield batch
        if not count or self._length not in (None, count):
            raise UserError(
                f"A pass over the dataset gave {count:,} batches, where {self._length or 'some'} "
                "were expected. Let it repeat without end, and give `steps_per_epoch`."
            )

    def _check_processes_agree(self, batch: tuple) -> None:
        """By the targets, since each may augment its inputs in its own way."""
        if self._devices.processes > 1:
            digests = [zlib.crc32(x.tobytes()) for x in tf.nest.flatten(batch[1:2])]
            problem = "Each process must get the same batches, of which it takes its share."
            self._devices.check_same(digests, problem)

    def _for_devices(self, batch: tuple) -> tuple:
        """Repeats fill a batch that the devices cannot split. Where they can, they weigh 0."""
        count, replicas = datasets.rows_in(batch), self._devices.replicas
        if replicas == 1:
            return batch
        size = count + -count % replicas
        x, y, weights = keras.utils.unpack_x_y_sample_weight(datasets.filled(batch, size))
        # For other targets, the shape that weights need is unknown.
        if weights is None and isinstance(y, np.ndarray) and y.ndim <= 2:
            weights = np.ones(size, np.float32)
        if weights is not None:
            shares = np.float32(size / count) * (np.arange(size) < count)
            weights = tf.nest.map_structure(lambda w: (w.T * shares).T.astype("float32"), weights)
        return self._devices.own_share(tuple(part for part in (x, y, weights) if part is not None))

    def _common_shapes(self, samples: list[tuple]) -> list[tf.TensorShape]:
        """As in Keras, a size that the first batches share is fixed. The batch's own is not."""
        declared = tf.nest.flatten(getattr(self._dataset, "element_spec", ()))
        shapes = []
        for index, arrays in enumerate(zip(*map(tf.nest.flatten, samples), strict=True)):
            seen = [x.shape for x in arrays] + [x.shape for x in declared[index : index + 1]]
            sizes = zip(*(x[1:] for x in seen if tf.TensorShape(x).rank), strict=True)
            shapes.append(
                tf.TensorShape([None, *(x[0] if len(set(x)) == 1 else None for x in sizes)])
            )
        return shapes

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
    """The dataset's batches, passed through `weigh`. An epoch is `steps` batches, or one pass."""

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
        self.example, self.size = samples[0][0], datasets.batch_size_of(samples[0])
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
                    f"A batch holds an array of shape {x.shape}, but the first batches had "
                    f"{shape}. Pad all batches to one shape."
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
        bar = progress("Skipping to the resumed step", skipped)
        for _ in itertools.islice(batches, skipped):
            bar.update()
        return batches

    def _whole_pass(self, number: int) -> Iterator[tuple]:
        """Yield one pass, reading a batch ahead so that the dataset also sees its last pass end."""
        count = 0
        for batch, _ in itertools.pairwise(itertools.chain(self._pass(number), [()])):
            count += 1
            yield batch
        if not count or self._length not in (None, count):
            raise UserError(
                f"A pass over the dataset gave {count:,} batches instead of "
                f"{self._length or 'at least 1'}. Make the dataset repeat forever, and give "
                "`steps_per_epoch`."
            )

    def _check_processes_agree(self, batch: tuple) -> None:
        """Compare only the targets, since each process may augment its inputs differently."""
        if self._devices.processes > 1:
            digests = [zlib.crc32(x.tobytes()) for x in tf.nest.flatten(batch[1:2])]
            problem = "The processes got different batches. Give each the same global batches."
            self._devices.check_same(digests, problem)

    def _for_devices(self, batch: tuple) -> tuple:
        """Pad a batch with repeated rows, of weight 0 where possible, so that it splits evenly."""
        count, replicas = datasets.batch_size_of(batch), self._devices.replicas
        if replicas == 1:
            return batch
        size = count + -count % replicas
        x, y, weights = keras.utils.unpack_x_y_sample_weight(datasets.filled(batch, size))
        # For other targets, the shape that weights need is unknown.
        if weights is None and isinstance(y, np.ndarray) and y.ndim <= 2:
            weights = np.ones(size, np.float32)
        if weights is not None:
            scales = np.float32(size / count) * (np.arange(size) < count)
            weights = tf.nest.map_structure(lambda w: (w.T * scales).T.astype("float32"), weights)
        return self._devices.local_batch(
            tuple(item for item in (x, y, weights) if item is not None)
        )

    def _common_shapes(self, samples: list[tuple]) -> list[tf.TensorShape]:
        """Return static shapes. As in Keras, a non-batch size that all `samples` share is fixed."""
        declared = tf.nest.flatten(getattr(self._dataset, "element_spec", ()))
        shapes = []
        for index, arrays in enumerate(zip(*map(tf.nest.flatten, samples), strict=True)):
            seen = [x.shape for x in arrays] + [x.shape for x in declared[index : index + 1]]
            sizes = zip(*(x[1:] for x in seen if tf.TensorShape(x).rank), strict=True)
            shapes.append(
                tf.TensorShape([None, *(x[0] if len(set(x)) == 1 else None for x in sizes)])
            )
        return shapes

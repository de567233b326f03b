"""Training batches that depend only on the seed and the step, so that any step can come first."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hornwork.core.errors import UserError
from hornwork.training import devices
from hornwork.training.batching.prefetcher import BatchSource
from hornwork.training.batching.samplers import BatchSampler

_MAX_PART_SIZE = 32


class Batches(BatchSource):
    """Batches of `count` examples, in the sampler's `order` or else reshuffled every epoch.

    `make(rows, rng)` returns the arrays (x, y) or (x, y, sample_weight) of a global batch. With
    `in_parts`, `make(rows, rng, batch_slice)` returns only that slice of the batch. The cores then
    build a batch in parallel, and each process reads only its own examples.
    """

    def __init__(
        self,
        make: Callable[..., tuple],
        count: int,
        batch_size: int,
        seed: int,
        order: BatchSampler | None = None,
        in_parts: bool = False,
    ) -> None:
        order = order or BatchSampler()
        self._has_fixed_shapes = order.has_fixed_shapes
        self._make, self._devices = make, devices.current()
        self.count, self.seed, replicas = count, seed, self._devices.replicas
        self.size = min(batch_size, count - count % replicas)
        if not self.size:
            raise UserError(f"{count} training examples are too few for {replicas} device(s).")
        if self.size % replicas:
            raise UserError(
                f"--batch_size={batch_size} does not split evenly over {replicas} devices. Try "
                f"--batch_size={batch_size + -batch_size % replicas}."
            )
        self.steps = count // self.size
        self._order = functools.lru_cache(2)(
            lambda epoch: order.rows(count, self.size, np.random.default_rng([seed, epoch]))
        )
        if in_parts:
            local_size = self.size // self._devices.processes
            sizes = [x for x in range(1, _MAX_PART_SIZE + 1) if local_size % x == 0]
            self._part_size = max([x for x in sizes if x % 2 == 0] or sizes)  # MixUp takes pairs.
            self.parts, self.is_parallel = local_size // self._part_size, True

    def part(self, step: int, index: int) -> tuple:
        epoch, step = divmod(step, self.steps)
        rows, rng = self._order(epoch)[step], np.random.default_rng([self.seed, epoch, step, 1])
        if not self.is_parallel:
            return self._devices.local_batch(self._make(rows, rng))
        start = (self._devices.process_id * self.parts + index) * self._part_size
        return self._make(rows, rng, slice(start, start + self._part_size))

    def shapes(self, arrays: Sequence[np.ndarray]) -> list[tuple]:
        if self._has_fixed_shapes:
            return [x.shape for x in arrays]
        return [(len(x), *[None] * (x.ndim - 1)) for x in arrays]

"""Training batches, each a function of the seed and its step, so that any step can come first."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hornwork.core.errors import UserError
from hornwork.training import devices
from hornwork.training.batching.prefetcher import BatchSource
from hornwork.training.batching.samplers import BatchSampler

_MOST_ROWS_IN_A_PART = 32


class Batches(BatchSource):
    """Each epoch visits `count` examples in `order`, which by default is a new shuffle.

    `make(rows, rng)` gives the arrays (x, y) or (x, y, sample_weight) of a global batch. If it
    works `in_parts`, `make(rows, rng, part)` gives only that slice of them. The cores then share
    the work on a batch, and a process reads no other's examples.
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
            share = self.size // self._devices.processes
            sizes = [x for x in range(1, _MOST_ROWS_IN_A_PART + 1) if share % x == 0]
            self._part_size = max([x for x in sizes if x % 2 == 0] or sizes)  # MixUp takes pairs.
            self.parts, self.is_parallel = share // self._part_size, True

    def part(self, step: int, index: int) -> tuple:
        epoch, step = divmod(step, self.steps)
        rows, rng = self._order(epoch)[step], np.random.default_rng([self.seed, epoch, step, 1])
        if not self.is_parallel:
            return self._devices.own_share(self._make(rows, rng))
        start = (self._devices.process_id * self.parts + index) * self._part_size
        return self._make(rows, rng, slice(start, start + self._part_size))

    def shapes(self, arrays: Sequence[np.ndarray]) -> list[tuple]:
        if self._has_fixed_shapes:
            return [x.shape for x in arrays]
        return [(len(x), *[None] * (x.ndim - 1)) for x in arrays]

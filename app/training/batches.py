"""Training batches, each a function of the seed and its step, so that any step can come first."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.core.errors import UserError
from hornwork.training import devices
from hornwork.training.orders import Order


class Batches:
    """Each epoch visits `count` examples in `order`, which by default is a new shuffle.

    `make(rows, rng)` gives the arrays (x, y) or (x, y, sample_weight) of a global batch.
    """

    def __init__(
        self,
        make: Callable[[np.ndarray, np.random.Generator], tuple],
        count: int,
        batch_size: int,
        seed: int,
        order: Order | None = None,
    ) -> None:
        order = order or Order()
        self._has_fixed_shapes = order.has_fixed_shapes
        self._make, self._devices = make, devices.current()
        self._context = contextvars.copy_context()  # tf.data's threads would not know the devices.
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
        self._order = functools.lru_cache(1)(
            lambda epoch: order.rows(count, self.size, np.random.default_rng([seed, epoch]))
        )

    def at(self, step: int) -> tuple:
        """This process's share of the batch for a step, counted from the start of training."""
        epoch, step = divmod(step, self.steps)
        rows = self._order(epoch)[step]
        rng = np.random.default_rng([self.seed, epoch, step, 1])
        batch = self._context.copy().run(self._make, rows, rng)
        return self._devices.own_share(batch)

    @contextlib.contextmanager
    def dataset(self, steps: range) -> Iterator[tf.data.Dataset]:
        """Made ahead of their use. An error in making one comes out as itself."""
        failures: list[Exception] = []
        first = self.at(steps.start)
        shapes = [
            x.shape if self._has_fixed_shapes else (len(x), *[None] * (x.ndim - 1))
            for x in tf.nest.flatten(first)
        ]
        dtypes = [tf.as_dtype(x.dtype) for x in tf.nest.flatten(first)]

        def flat_batch(step: np.int64) -> list[np.ndarray]:
            try:
                arrays = zip(tf.nest.flatten(self.at(int(step))), dtypes, strict=True)
                return [np.asarray(x, dtype.as_numpy_dtype) for x, dtype in arrays]
            except Exception as error:
                failures.append(error)
                raise

        def batch(step: Any) -> Any:
            arrays = tf.nest.flatten(tf.numpy_function(flat_batch, [step], dtypes))
            return tf.nest.pack_sequence_as(first, list(map(tf.ensure_shape, arrays, shapes)))

        # `from_generator` would set malloc's trim threshold for the whole process, after which
        # every step of every backend pays for fresh pages.
        try:
            yield tf.data.Dataset.range(steps.start, steps.stop).map(batch).prefetch(4)
        except tf.errors.OpError:
            if failures:
                raise failures[0] from None
            raise

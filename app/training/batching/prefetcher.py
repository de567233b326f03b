"""The `tf.data` pipeline that prefetches batches on all cores."""

import abc
import contextvars
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Self

import cv2
import joblib
import numpy as np
import tensorflow as tf

_BATCHES_AHEAD = 2
_SECONDS_OF_QUIET = 0.05


class BatchSource(abc.ABC):
    """Batches indexed by step, counted from the start of training."""

    size: int  # The examples in a global batch.
    steps: int  # The steps in an epoch.
    count: int  # The total number of examples.
    seed: int
    parts = 1  # The number of equal slices in which this process builds its share of a batch.
    is_parallel = False  # Whether `part` may be called in any order, and by several threads.

    @abc.abstractmethod
    def part(self, step: int, index: int) -> tuple:
        """Return slice `index` of a batch, as (x,), (x, y) or (x, y, sample_weight)."""

    @abc.abstractmethod
    def shapes(self, arrays: Sequence[np.ndarray]) -> Sequence[tuple]:
        """Return the static shapes that all slices share, given the arrays of one slice."""


class BatchPrefetcher:
    """Prefetches the batches of `steps` into `dataset`. Call `wait_for` before each step.

    If building a batch fails, `wait_for` raises the original error, between two steps. The dataset
    holds a placeholder for that batch, since Keras may read ahead.
    """

    def __init__(self, source: BatchSource, steps: range) -> None:
        self._source, self._lock = source, threading.Lock()
        self._context = contextvars.copy_context()  # Gives tf.data's threads the active devices.
        self._made: dict[int, Future] = {}  # Keras restarts the dataset after peeking at it.
        self._calls, self._last_call, self._is_closed = 0, 0.0, False
        self.first = self._future(steps.start * source.parts).result()
        self._placeholder = tf.nest.flatten(self.first)
        self.dataset = self._pipeline(steps)

    def __enter__(self) -> Self:
        self._opencv_threads = cv2.getNumThreads()
        cv2.setNumThreads(1)  # OpenCV's threads would only compete with tf.data's.
        return self

    def __exit__(self, *_: Any) -> None:
        """Wait until tf.data's threads are idle.

        An exception keeps Keras' iterator alive, and its threads keep filling their buffers. A
        thread that enters Python while the interpreter exits aborts or hangs the process.
        """
        self._is_closed, self._last_call = True, time.monotonic()
        while self._calls or time.monotonic() < self._last_call + _SECONDS_OF_QUIET:
            time.sleep(_SECONDS_OF_QUIET / 10)
        self._made.clear()
        cv2.setNumThreads(self._opencv_threads)

    def wait_for(self, step: int) -> None:
        parts = self._source.parts
        for index in range(step * parts, (step + 1) * parts):
            self._future(index).result()
            self._made.pop(index - parts, None)

    def _future(self, index: int) -> Future:
        """Return the future of slice `index`. The first thread to ask builds the slice."""
        future = self._made.setdefault(index, new := Future[Any]())
        if future is new:
            try:
                with tf.device("CPU:0"):
                    step_and_part = divmod(index, self._source.parts)
                    future.set_result(self._context.copy().run(self._source.part, *step_and_part))
            except BaseException as error:  # Also a Ctrl-C, which must not leave others waiting.
                future.set_exception(error)
        return future

    def _arrays(self, index: np.int64) -> list[np.ndarray]:
        with self._lock:
            self._calls += 1
        try:
            if self._is_closed or (future := self._future(int(index))).exception():
                return self._placeholder
            pairs = zip(tf.nest.flatten(future.result()), self._placeholder, strict=True)
            return [
                np.asarray(x, None if x.dtype.kind in "SU" else like.dtype) for x, like in pairs
            ]
        finally:
            with self._lock:
                self._calls, self._last_call = self._calls - 1, time.monotonic()

    def _pipeline(self, steps: range) -> tf.data.Dataset:
        source, parts = self._source, self._source.parts
        dtypes = [tf.as_dtype(x.dtype) for x in self._placeholder]
        shapes = list(source.shapes(self._placeholder))

        # `from_generator` would set malloc's trim threshold for the whole process, after which
        # every step of every backend pays for fresh pages.
        def part(index: Any) -> Any:
            arrays = tf.nest.flatten(tf.numpy_function(self._arrays, [index], dtypes))
            return tf.nest.pack_sequence_as(self.first, list(map(tf.ensure_shape, arrays, shapes)))

        def joined(*batch: Any) -> Any:
            return tf.nest.map_structure(lambda x: tf.reshape(x, (-1, *x.shape[2:])), batch)

        threads = _cores() + 1 if source.is_parallel else 1  # One may be waiting for the disk.
        indices = tf.data.Dataset.range(steps.start * parts, steps.stop * parts)
        dataset = indices.map(part, threads, deterministic=True)
        if parts > 1:
            dataset = dataset.batch(parts, drop_remainder=True).map(joined)
        options = tf.data.Options()
        options.autotune.enabled = False  # Autotuning would wake idle threads.
        # In the shared pool, threads that wait for Python would hold up the step's operations.
        options.threading.private_threadpool_size = threads + 1
        return dataset.prefetch(_BATCHES_AHEAD).with_options(options)


def _cores() -> int:
    """Return this process's share of the available cores."""
    return max(joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)

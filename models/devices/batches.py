"""Batches that do not split evenly over a `keras.distribution`, such as an epoch's last."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from hornwork.ops import sharding
from hornwork.ops.backends import mesh, native

_KERAS_BATCH_SIZE = 32


def known_sizes(x: Any, batch_size: int | None, validation_split: float = 0.0) -> set[int] | None:
    """Return the batch sizes that Keras makes of `x`, or None if unknown without iterating."""
    if hasattr(x, "element_spec"):
        size = keras.tree.flatten(x.element_spec)[0].shape[0]
        return None if size is None else {size}
    shapes = [leaf.shape for leaf in keras.tree.flatten(x) if hasattr(leaf, "shape")]
    if not shapes:
        return None
    count, size = int(shapes[0][0] * (1.0 - validation_split)), batch_size or _KERAS_BATCH_SIZE
    return {min(size, count), count % size} - {0}


def refuse_uneven_processes(model: keras.Model, sizes: set[int] | None) -> None:
    """Raise if a batch splits unevenly over processes, where Keras would hang or diverge."""
    if keras.distribution.distribution() is None:
        return
    parts = native.replica_count(model) if mesh.process_count() == 1 else sharding.batch_shards()
    if uneven := [size for size in sizes or () if size % parts]:
        raise ValueError(
            f"With several processes, each batch must split evenly into {parts} parts, but one has "
            f"{uneven[0]} examples. Use hornwork.training.fit, or a dataset that is batched with "
            "`drop_remainder=True`."
        )


@contextlib.contextmanager
def allowing_uneven(sizes: set[int] | None) -> Iterator[None]:
    """Unless all sizes are known to split evenly, have Keras send whole batches to each device.

    JAX can only send equal parts. `sharding.split_batch` then splits the batches that allow it.
    """
    distribution, parts = keras.distribution.distribution(), sharding.batch_shards()
    is_even = parts == 1 or (sizes is not None and not any(size % parts for size in sizes))
    if is_even or mesh.process_count() > 1 or "get_data_layout" in vars(distribution):
        yield
        return
    distribution.get_data_layout = lambda shape: keras.distribution.TensorLayout(
        [None] * len(shape), distribution.device_mesh
    )
    try:
        yield
    finally:
        del distribution.get_data_layout

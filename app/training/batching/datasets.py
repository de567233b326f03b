"""A user's `tf.data.Dataset`, `PyDataset` or `DataLoader`, as passes over batches of arrays."""

import collections
import itertools
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.errors import UserError


def is_dataset(data: Any) -> bool:
    return isinstance(data, tf.data.Dataset | keras.utils.PyDataset) or _is_loader(data)


def _is_loader(data: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.utils.data.DataLoader)


def length(dataset: Any) -> float | None:
    """Return the number of batches in a pass: infinity if endless, or None if unknown."""
    if isinstance(dataset, tf.data.Dataset):
        count = int(dataset.cardinality())
        unusual = {tf.data.INFINITE_CARDINALITY: np.inf, tf.data.UNKNOWN_CARDINALITY: None}
        return unusual.get(count, count)
    if isinstance(dataset, keras.utils.PyDataset):
        return np.inf if dataset.num_batches is None else dataset.num_batches
    try:
        return len(dataset)
    except TypeError:
        return None


def one_pass(dataset: Any, rng: np.random.Generator | None = None) -> Iterator[tuple]:
    """Yield each batch as (x,), (x, y) or (x, y, sample_weight). `rng` seeds the shuffling."""
    if isinstance(dataset, keras.utils.PyDataset):
        return map(_as_arrays, _items(dataset, rng))
    if rng and _is_loader(dataset):
        # Avoid torch's global generator, which differs between processes and also feeds dropout.
        generator = sys.modules["torch"].Generator().manual_seed(int(rng.integers(2**63)))
        for holder in (dataset, getattr(dataset.batch_sampler, "sampler", dataset.sampler)):
            if hasattr(holder, "generator"):
                holder.generator = generator
    return map(_as_arrays, dataset)


def skip_pass(dataset: Any) -> None:
    """Advance the dataset's per-epoch state, such as its shuffle, without reading any batch."""
    if isinstance(dataset, tf.data.Dataset):
        iter(dataset)
    elif isinstance(dataset, keras.utils.PyDataset):
        dataset.on_epoch_begin()
        dataset.on_epoch_end()


def _items(dataset: keras.utils.PyDataset, rng: np.random.Generator | None) -> Iterator[Any]:
    """Yield the dataset's batches, using threads for its `workers`."""
    dataset.on_epoch_begin()
    count, waiting = dataset.num_batches, collections.deque[Any]()
    order: Any = itertools.count() if count is None else range(count)
    with ThreadPoolExecutor(workers := max(dataset.workers, 1)) as threads:
        for index in rng.permutation(count).tolist() if rng and count else order:
            waiting.append(threads.submit(dataset.__getitem__, index))
            if len(waiting) == workers:
                yield waiting.popleft().result()
        yield from (x.result() for x in waiting)
    dataset.on_epoch_end()


def _as_arrays(batch: Any) -> tuple:
    items = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
    if not 1 <= len(items) <= 3:
        raise UserError(
            f"A batch must be x, (x, y) or (x, y, sample_weight), not {len(items)} items."
        )
    while len(items) > 1 and items[-1] is None:
        items = items[:-1]
    arrays = keras.tree.map_structure(_as_array, keras.tree.lists_to_tuples(items))
    shapes = [x.shape for x in keras.tree.flatten(arrays)]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise UserError(
            "The dataset must give batches, whose arrays share their first dimension, but the "
            f"shapes are {shapes}."
        )
    return arrays


def _as_array(x: Any) -> np.ndarray:
    if x is None or isinstance(x, tf.RaggedTensor | tf.SparseTensor):
        raise UserError(f"A batch must hold dense arrays, not {type(x).__name__}.")
    array = np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)
    return array.astype(keras.config.floatx()) if array.dtype == np.float64 else array


def batch_size_of(batch: Any) -> int:
    return len(keras.tree.flatten(batch)[0])


def filled(batch: Any, count: int) -> Any:
    """Return the batch with `count` rows, repeating its rows as needed."""
    if count == (rows := batch_size_of(batch)):
        return batch
    return keras.tree.map_structure(lambda x: x[np.arange(count) % rows], batch)

"""A model's outputs for a set of examples, each exactly once, on all devices."""

import collections
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from hornwork.core.console import progress
from hornwork.core.errors import UserError
from hornwork.training import devices
from hornwork.training.batching import datasets


def forward(layer: keras.Layer, x: Any, method: Callable | None = None) -> Any:
    """Return `layer(x)` or `method(layer, x)` for a nest of arrays with any batch size."""
    active, x = devices.current(), keras.tree.map_structure(np.asarray, x)
    count = datasets.batch_size_of(x)
    fewest = active.min_image_batch if keras.tree.flatten(x)[0].ndim == 4 else 0
    filled = datasets.filled(x, max(count + -count % active.replicas, fewest))
    return first_rows(count, active.forward(layer, filled, method=method))


def own_rows(count: int) -> np.ndarray:
    """Return the rows of a batch of `count` that `forward` gives to this process."""
    active = devices.current()
    rows = active.local_batch(np.arange(count + -count % active.replicas))
    return rows[rows < count]


def call(layer: keras.Layer, x: Any, method: Callable | None = None) -> Any:
    """Run `forward`, and raise on non-finite outputs. An `Endpoint` uses this outside a graph."""
    outputs = forward(layer, x, method)
    if not all(np.isfinite(x).all() for x in keras.tree.flatten(outputs)):
        raise UserError("The model's outputs are not finite. Train with a lower --learning_rate.")
    return outputs


def padded_size(count: int) -> int:
    """Round a small batch up to one of a few sizes, since a backend keeps code for each size.

    The sizes are 1, 2, 3, 4, 6, 8, 12 and so on, or only the powers of two if each is compiled.
    """
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 and not devices.current().compiles else power


def batches(
    function: Callable[[np.ndarray], Any],
    count: int,
    batch_size: int,
    lengths: Sequence[int] | None = None,
    groups: Sequence[Hashable] | None = None,
    phase: str = "Running the model",
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield (rows, `function(rows)`) for batches that cover the rows 0 to `count` − 1.

    `function` returns a nest of arrays, or yields one item for each row. Examples of similar
    `lengths` share a batch, to reduce padding. Examples of different `groups` never share one.
    """
    order = range(count) if lengths is None else np.argsort(lengths, kind="stable")
    members, bar = collections.defaultdict(list), progress(phase, count)
    for row in order:
        members[None if groups is None else groups[row]].append(row)
    size = min(batch_size, padded_size(count))
    for group in map(np.array, members.values()):
        for rows in (group[x] for x in batch_rows(len(group), batch_size)):
            # Repeat rows in the last batch to compile one shape, unless shapes vary anyway.
            is_padded = lengths is not None or groups is not None
            outputs = function(rows if is_padded else np.resize(rows, size))
            if isinstance(outputs, Iterator):
                outputs = np.fromiter(outputs, object)
            yield rows, first_rows(len(rows), outputs)
            bar.update(len(rows))


def collect(
    function: Callable[[np.ndarray], Any], count: int, batch_size: int, **options: Any
) -> Any:
    """Return the outputs of all `batches`, concatenated in the examples' order."""
    rows, outputs = zip(*batches(function, count, batch_size, **options), strict=True)
    order = np.argsort(np.concatenate(rows)) if options.keys() - {"phase"} else slice(None)
    return keras.tree.map_structure(lambda *x: np.concatenate(x)[order], *outputs)


def batch_rows(count: int, batch_size: int) -> Iterator[np.ndarray]:
    return (np.arange(x, min(x + batch_size, count)) for x in range(0, count, batch_size))


def first_rows(count: int, outputs: Any) -> Any:
    def first(x: Any) -> np.ndarray:
        x = np.asarray(x)[:count]
        return x.astype("float32") if x.dtype.name in ("float16", "bfloat16") else x

    return keras.tree.map_structure(first, outputs)

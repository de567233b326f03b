"""Running a kernel on each device's own shard of its arguments.

JAX traces one program for the global batch, and XLA then divides it between the devices. It
cannot divide a sort or a slice along a split axis, so every device would run all of it, and it
puts the all-reduce of a sum inside the loop that makes the sum. `per_device` avoids both. On
TensorFlow and torch each replica runs a program of its own, and nothing here has an effect.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from hornwork.ops.backends import mesh, native
from hornwork.ops.nests import TensorSlots
from hornwork.ops.types import Tensor


def device_count() -> int:
    """Return the number of devices in the mesh, which is 1 on TensorFlow and torch."""
    return math.prod(size for axes in mesh.axes() for size in axes.values())


def batch_shards() -> int:
    """Return the number of parts into which the mesh cuts a batch."""
    return math.prod(mesh.axes()[0].values())


def split_batch(batch: Any) -> Any:
    """Split a nest's tensors by example over the mesh, if they divide evenly."""
    if (parts := batch_shards()) == 1 or mesh.process_count() > 1:
        return batch
    distribution = keras.distribution.distribution()

    def split(x: Any) -> Any:
        if not ops.is_tensor(x) or not x.shape or x.shape[0] % parts:
            return x
        layout = keras.distribution.TensorLayout(
            [distribution.batch_dim_name, *[None] * (x.ndim - 1)], distribution.device_mesh
        )
        return keras.distribution.distribute_tensor(x, layout)

    return keras.tree.map_structure(split, batch)


def vocabulary_shards(classes: int) -> int:
    """Return the number of parts into which `per_device` cuts an axis "v" of this size."""
    shards = math.prod(mesh.axes()[1].values())
    return shards if classes % shards == 0 else 1


def per_device(function: Callable, arguments: tuple, subscripts: tuple, results: Any) -> Any:
    """Return `function(*arguments)`, with each device computing on its own shard.

    A tensor's subscripts name its leading axes, as in an einsum. These letters mark split axes:

    - "c", classes: split over all devices.
    - "h", heads, or "v", a vocabulary: split over the mesh's model axes.
    - "b", examples or other independent rows: split over the mesh's batch axis, and over any axes
      that are left.

    Any other axis stays whole. So does an axis that the devices do not divide, and one of size 1,
    which broadcasts. The gradient of a whole argument is summed over the devices afterwards.

    Args:
        function: gives a tensor or a nest of tensors. It must not close over a traced tensor.
        arguments: nests of tensors and Python values.
        subscripts: the same nests, with a string in the place of each tensor that is split.
        results: the subscripts of what `function` gives. Each must have every split letter.
    """
    if device_count() == 1:
        return function(*arguments)
    slots = TensorSlots(arguments)
    tensors = slots.read(arguments)
    letters = [x if isinstance(x, str) else "" for x in slots.read(subscripts)]
    axes = _mesh_axes_by_letter(tensors, letters)
    split = {letter for letter, sizes in axes.items() if math.prod(sizes.values()) > 1}
    # A function of classes may rely on getting one shard. Examples and heads need no split.
    if not split or (split <= {"b", "h"} and not mesh.may_be_split(tensors)):
        return function(*arguments)
    names = {letter: tuple(sizes) for letter, sizes in axes.items()}
    return mesh.map_shards(
        lambda *shares: function(*slots.fill(shares)),
        tensors,
        [
            [None if size == 1 else names.get(x) for x, size in zip(own, t.shape, strict=False)]
            for t, own in zip(tensors, letters, strict=True)
        ],
        results,
        names,
    )


def _mesh_axes_by_letter(tensors: Sequence[Tensor], letters: Sequence[str]) -> dict[str, dict]:
    """Return the mesh axes that split each letter.

    Axes of size 1 are included, or JAX would all-reduce the gradients over them.
    """
    sizes = {
        letter: size
        for tensor, own in zip(tensors, letters, strict=True)
        for letter, size in zip(own, tensor.shape, strict=False)
        if isinstance(size, int) and size > 1
    }
    batch, model = mesh.axes()
    everything = batch | model
    choices = {"c": [everything], "h": [model], "v": [model], "b": [everything, batch]}
    chosen: dict[str, dict] = {}
    for letter, options in choices.items():
        for axes in options if letter in sizes else []:
            is_free = not any(name in axes for names in chosen.values() for name in names)
            if axes and is_free and sizes[letter] % math.prod(axes.values()) == 0:
                chosen[letter] = axes
                break
    return chosen


def take_own_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Gather rows of a table that is split by class. Each device's `rows` index its own shard."""
    return per_device(lambda x, rows: ops.take(x, rows, axis=0), (table, rows), ("c", "c"), "c")


def read_own_rows(variable: keras.Variable, rows: Tensor, into: keras.Variable) -> None:
    """Set `into` to the variable's `rows`, as `take_own_rows` finds them."""
    if device_count() == 1:
        into.assign(native.read_rows(variable, rows))
        return
    # No row is negative. JAX reuses the old value's memory only if the step depends on that value.
    into.assign(ops.where(rows[:, None] < 0, into.value, take_own_rows(variable.value, rows)))


def write_own_rows(variable: keras.Variable, rows: Tensor, values: Tensor, count: Tensor) -> None:
    """Write each device's first `count` of `values` to those `rows` of its shard."""

    def places(rows: Tensor) -> Tensor:
        return ops.arange(rows.shape[0], dtype="int32")

    def write(table: Tensor, rows: Tensor, values: Tensor, count: Tensor) -> Tensor:
        rows = ops.where(places(rows) < count, rows, len(table))  # JAX drops a write past the end.
        return ops.scatter_update(table, rows[:, None], values)

    if device_count() > 1:
        variable.assign(per_device(write, (variable.value, rows, values, count), ("c",) * 4, "c"))
        return
    # The unused entries repeat the first, so that all writes to a row agree.
    sources = ops.where(places(rows) < count, places(rows), 0)
    native.write_rows(variable, ops.take(rows, sources), ops.take(values, sources, axis=0))

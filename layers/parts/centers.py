"""The class centers that the cosine layers hold."""

import random

import keras
from keras import ops

from hornwork.ops import sharding
from hornwork.ops.backends import native
from hornwork.ops.split_variables import RowLayout, SplitVariable
from hornwork.ops.types import Tensor

# A normal initializer gives uniform directions, and does not shrink with the class count.
DEVIATION = 0.05


def normal() -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=DEVIATION)


class LowMemoryNormal(keras.Initializer):
    """Like `normal`, but avoids its CPU peak of up to four times the centers' memory."""

    def __init__(self) -> None:
        self._seed = random.getrandbits(31)  # Keras seeds its initializers likewise.

    def __call__(self, shape: tuple[int, int], dtype: str | None = None) -> Tensor:
        def draw(rows: Tensor) -> Tensor:
            return native.normal_rows(self._seed, rows, shape[1], DEVIATION)

        rows = ops.arange(shape[0], dtype="int32")
        return ops.cast(sharding.per_device(draw, (rows,), ("b",), "b"), dtype)


class _ZeroPadding(keras.Initializer):
    """Zeroes the padding rows, so that they do not affect optimizers that use a weight's norm."""

    def __init__(self, initializer: keras.Initializer, rows: int) -> None:
        self._initializer, self._rows = initializer, rows

    def __call__(self, shape: tuple[int, int], dtype: str | None = None) -> Tensor:
        is_class = ops.arange(shape[0])[:, None] < self._rows
        return ops.where(is_class, self._initializer(shape, dtype), 0)


def add_rows_by_class(
    layer: keras.Layer,
    name: str,
    shape: tuple[int, int],
    padded_rows: int | None,
    initializer: keras.Initializer,
    trainable: bool = True,
) -> keras.Variable:
    """Return a new weight of `layer`, which must then be set as one of its attributes.

    On a JAX mesh, the weight is padded to `padded_rows` and its rows are split over all devices.
    With None, the distribution chooses its layout.
    """
    options = {"name": name, "trainable": trainable, "autocast": False}
    if sharding.device_count() == 1 or padded_rows is None:
        return layer.add_weight(shape, initializer, **options)
    with keras.name_scope(layer.name, caller=layer):  # `add_weight` takes no layout.
        return SplitVariable(
            _ZeroPadding(initializer, shape[0]),
            (padded_rows, shape[1]),
            layer.variable_dtype,
            layout=RowLayout(shape[0]),
            **options,
        )

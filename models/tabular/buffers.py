"""Arrays of data that a model carries with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from hornwork.ops.types import Tensor


class Buffers(keras.Layer):
    """Non-trainable weights by name, each specified as (shape, dtype).

    The dtype "int" is one that each backend can keep on a GPU.
    """

    def __init__(self, arrays: Mapping[str, tuple[Sequence[int], str]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.arrays = {
            name: self.add_weight(shape, "zeros", dtype, trainable=False, autocast=False, name=name)
            for name, (shape, dtype) in arrays.items()
        }
        self.built = True

    def read(self, name: str) -> Tensor:
        array = keras.ops.convert_to_tensor(self.arrays[name])
        return keras.ops.cast(array, "int32") if keras.backend.is_int_dtype(array.dtype) else array


# A .keras file finds a layer's weights by its class's name, and stored files have this one.
Buffers.__name__ = "Stored"

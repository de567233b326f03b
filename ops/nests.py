"""Nests that hold both tensors and Python values, as the kernels' arguments do."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import keras
from keras import ops

from hornwork.ops.types import Tensor

Nest = TypeVar("Nest")


class TensorSlots(Generic[Nest]):
    """The places at which a nest holds tensors."""

    def __init__(self, nest: Nest) -> None:
        self._nest, self._leaves = nest, keras.tree.flatten(nest)
        self._indices = [index for index, leaf in enumerate(self._leaves) if ops.is_tensor(leaf)]

    def read(self, nest: Any) -> list:
        """Return what another nest of the same structure holds at these places."""
        leaves = keras.tree.flatten(nest)
        return [leaves[index] for index in self._indices]

    def fill(self, tensors: Sequence[Tensor]) -> Nest:
        """Return the nest with other tensors at these places."""
        given = dict(zip(self._indices, tensors, strict=True))
        leaves = [given.get(index, leaf) for index, leaf in enumerate(self._leaves)]
        return keras.tree.pack_sequence_as(self._nest, leaves)

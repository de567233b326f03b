"""The inputs that a backbone takes, and the backbone alone for an export."""

from collections.abc import Sequence
from typing import Any

import keras

from hornwork.ops.kernels.cosines import unit_length
from hornwork.ops.types import Tensor


class Embedder(keras.Model):
    """Unit-length embeddings from a backbone that is built."""

    def __init__(self, backbone: keras.Layer, name: str) -> None:
        super().__init__(name=name, autocast=False)
        # Keras traces each inner model for an export, and a subclassed one always with floats. So
        # this holds only what the backbone is made of.
        self.parts, self.state = _plain_layers(backbone), backbone.variables
        self._embed = lambda inputs: backbone(inputs, training=False)
        self.built = True

    def call(self, inputs: Any) -> Tensor:
        return unit_length(self._embed(inputs))


def _plain_layers(layer: keras.Layer) -> list[keras.Layer]:
    if not isinstance(layer, keras.Model):
        return [layer]
    return [x for inner in layer.layers for x in _plain_layers(inner)]


def dtypes_of(inputs: Any) -> tuple[str, ...]:
    names = (keras.backend.standardize_dtype(x.dtype) for x in keras.tree.flatten(inputs))
    return tuple("float32" if keras.backend.is_float_dtype(x) else x for x in names)


def symbolic_inputs(backbone: keras.Layer, shapes: Any, dtypes: Sequence[str]) -> Any:
    """A nest like `shapes`. Without `dtypes`, they are the backbone's own, or else float32."""
    remaining = iter(dtypes or dtypes_of(getattr(backbone, "inputs", None) or ()))
    return keras.tree.map_shape_structure(
        lambda shape: keras.KerasTensor(shape, next(remaining, "float32")), shapes
    )


def free_signature(backbone: keras.Layer, inputs: Any) -> Any:
    """An axis is free if the backbone takes it at another size, and at an unknown one.

    Inputs whose axis has one size are tried together, as are tokens and their mask.
    """
    flat = keras.tree.flatten(inputs)
    places = {(axis, n) for x in flat for axis, n in enumerate(x.shape) if axis and n}

    def resized(sizes: dict[tuple[int, int], int | None]) -> Any:
        def resize(x: keras.KerasTensor) -> keras.KerasTensor:
            shape = [sizes.get(place, place[1]) for place in enumerate(x.shape)]
            return keras.KerasTensor((None, *shape[1:]), x.dtype)

        return keras.tree.map_structure(resize, inputs)

    def takes(sizes: dict[tuple[int, int], int | None]) -> bool:
        try:
            return backbone(resized(sizes)).shape[1:] == backbone(inputs).shape[1:]
        except Exception:  # Each backend refuses a shape with errors of its own classes.
            return False

    free = {x: None for x in places if takes({x: x[1] - 1 or 2}) and takes({x: None})}
    return keras.tree.map_structure(
        lambda x: keras.InputSpec(x.dtype, x.shape), resized(dict(free))
    )

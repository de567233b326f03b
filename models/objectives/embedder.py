"""Input signatures of a backbone, and a backbone-only model for export."""

from collections.abc import Sequence
from typing import Any

import keras

from hornwork.ops.kernels.cosines import unit_length
from hornwork.ops.types import Tensor


class Embedder(keras.Model):
    """Returns unit-length embeddings from a built backbone."""

    def __init__(self, backbone: keras.Layer, name: str) -> None:
        super().__init__(name=name, autocast=False)
        # Keras traces each inner model for an export, and always traces a subclassed one with
        # floats. So this model holds only the backbone's layers and variables.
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
    """Return Keras tensors of `shapes`. Empty `dtypes` means the backbone's, or else float32."""
    remaining = iter(dtypes or dtypes_of(getattr(backbone, "inputs", None) or ()))
    return keras.tree.map_shape_structure(
        lambda shape: keras.KerasTensor(shape, next(remaining, "float32")), shapes
    )


def dynamic_signature(backbone: keras.Layer, inputs: Any) -> Any:
    """Return an input signature in which each axis that the backbone lets vary is dynamic.

    An axis is dynamic if the backbone accepts both another size and an unknown size there. Inputs
    with the same size on that axis, such as tokens and their mask, are resized together.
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

"""Encoders of molecules and of columns, whose outputs a regression joins."""

import keras
from keras import ops

from hornwork.layers import GraphConvolution
from hornwork.ops.types import Tensor

# Scales the sum over a molecule's atoms to about the magnitude of their mean.
_TYPICAL_ATOMS = 16


def dense_stack(x: Tensor, width: int, depth: int, dropout: float, name: str) -> Tensor:
    for number in range(1, depth + 1):
        x = keras.layers.Dense(width, "relu", name=f"{name}_{number}")(x)
        x = keras.layers.Dropout(dropout)(x)
    return x


def encode_molecule(
    atoms: Tensor, bonds: Tensor, width: int, depth: int, dropout: float, prefix: str = ""
) -> Tensor:
    """Apply residual graph convolutions, then pool the non-padding atoms by sum and by mean."""
    x = keras.layers.Dense(width, name=f"{prefix}atom_embedding")(atoms)
    for number in range(1, depth + 1):
        normed = keras.layers.LayerNormalization(name=f"{prefix}bonds_{number}_norm")(x)
        change = GraphConvolution(width, "sum", "relu", name=f"{prefix}bonds_{number}")(
            normed, bonds
        )
        change = keras.layers.Dense(width, name=f"{prefix}bonds_{number}_output")(change)
        x = x + keras.layers.Dropout(dropout)(change)
    x = keras.layers.LayerNormalization(name=f"{prefix}atom_norm")(x)
    is_atom = ops.max(atoms, axis=-1, keepdims=True)
    total = ops.sum(ops.cast(x, "float32") * is_atom, axis=1)
    mean = total / ops.maximum(ops.sum(is_atom, axis=1), 1.0)
    return keras.layers.Concatenate()([total / _TYPICAL_ATOMS, mean])

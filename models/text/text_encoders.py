"""Small networks from embedded tokens (batch, length, width) to features of that shape."""

import warnings

import keras
from keras import ops

from hornwork.layers import RelativeAttention, TransformerBlock
from hornwork.ops.types import Tensor

_FARTHEST = 16

# Keras 3.16 warns that an LSTM drops its mask. Each LSTM is given its own mask, and obeys it.
warnings.filterwarnings("ignore", r"Layer '(bilstm\d+|\w*lstm\d+_[01])' .* with a mask attached")


def bilstm(x: Tensor, is_real: Tensor, depth: int, dropout: float) -> Tensor:
    units = x.shape[-1] // 2
    for n in range(depth):
        # With cuDNN's kernel, a SavedModel that was written on a GPU would need one.
        forward, backward = (
            keras.layers.LSTM(
                units,
                return_sequences=True,
                go_backwards=is_back,
                use_cudnn=False,
                name=f"lstm{n}_{is_back:d}",
            )
            for is_back in (False, True)
        )
        both = keras.layers.Bidirectional(forward, backward_layer=backward, name=f"bilstm{n}")
        x = both(keras.layers.Dropout(dropout)(x), mask=is_real)
    return x


def transformer(x: Tensor, is_real: Tensor, depth: int, heads: int, dropout: float) -> Tensor:
    """Apply transformer blocks with relative positions, which accept any length."""
    x, mask = keras.layers.Dropout(dropout)(x), ops.expand_dims(is_real, 1)
    for n in range(depth):
        attention = RelativeAttention(
            heads, x.shape[-1] // heads, max_distance=_FARTHEST, causal=False, name="attention"
        )
        block = TransformerBlock(attention, 2 * x.shape[-1], dropout=dropout, name=f"block{n}")
        x = block(x, attention_mask=mask)
    return keras.layers.LayerNormalization(epsilon=1e-5, name="norm")(x)

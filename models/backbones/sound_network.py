"""A network on log-mel spectrograms, after CNN14 (Kong et al., 2020)."""

import math

import keras
from keras import ops

from hornwork.models.backbones.resnet import batch_norm, convolve
from hornwork.ops.types import Tensor

_FRAME_SECONDS, _HOP_SECONDS = 0.032, 0.01
_QUIETEST_POWER = 1e-5


def log_mel(waves: Tensor, rate: int, bands: int) -> Tensor:
    """Return float32 log-mel spectrograms (batch, bands, frames)."""
    frame = round(rate * _FRAME_SECONDS)
    power = keras.layers.MelSpectrogram(
        fft_length=2 ** math.ceil(math.log2(frame)),
        sequence_length=frame,
        sequence_stride=round(rate * _HOP_SECONDS),
        sampling_rate=rate,
        num_mel_bins=bands,
        power_to_db=False,  # Its floor would depend on the loudest sound of the batch.
        dtype="float32",
        name="mel",
    )(waves)
    return ops.log(power + _QUIETEST_POWER)


def sound_features(spectrogram: Tensor, width: int, depth: int, dropout: float) -> Tensor:
    """Return a clip's embedding. Each of `depth` blocks doubles the channels, from `width`.

    CNN14 has 6 blocks and starts at 64 channels.
    """
    x = ops.expand_dims(batch_norm("band_norm")(ops.swapaxes(spectrogram, 1, 2)), -1)
    for block in range(depth):
        if block:
            x = keras.layers.AveragePooling2D(2)(x)
        for half in ("first", "second"):
            x = ops.relu(convolve(x, width * 2**block, 3, 1, f"block{block + 1}_{half}"))
    x = ops.mean(x, axis=2)
    x = keras.layers.Dropout(dropout)(ops.max(x, axis=1) + ops.mean(x, axis=1))
    x = keras.layers.Dense(x.shape[-1], "relu", name="embedding")(x)
    return keras.layers.Dropout(dropout)(x)

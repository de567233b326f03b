"""The pronunciation embedding of Chinese characters in ChineseBERT (Sun et al., 2021)."""

import string
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hornwork.ops.types import Shape, Tensor

_LETTERS = " " + string.ascii_lowercase + "12345"
_LONGEST = 8


@keras.saving.register_keras_serializable(package="hornwork")
class PinyinEmbedding(keras.Layer):
    """The maximum of a width-2 convolution over the letters and the tone of each id's reading.

    `readings` has a pinyin reading such as "hao3" for each id, or "" for a token with none.
    """

    def __init__(self, readings: Sequence[str], width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.readings, self.width = list(readings), width
        # Far fewer syllables than tokens: embed those, and look them up.
        syllables, self._syllable_ids = np.unique(readings, return_inverse=True)
        self._spellings = np.array(
            [[max(_LETTERS.find(x), 0) for x in y.ljust(_LONGEST)[:_LONGEST]] for y in syllables],
            "int32",
        )
        dtype = self.dtype_policy
        self.letters = keras.layers.Embedding(len(_LETTERS), 32, dtype=dtype, name="letters")
        self.convolution = keras.layers.Conv1D(width, 2, dtype=dtype, name="convolution")

    def build(self, ids_shape: Shape) -> None:
        self.letters.build()
        self.convolution.build((None, _LONGEST, self.letters.output_dim))

    def call(self, ids: Tensor) -> Tensor:
        sounds = ops.max(self.convolution(self.letters(self._spellings)), axis=1)
        syllable_ids = ops.convert_to_tensor(self._syllable_ids, "int32")
        return ops.take(sounds, ops.take(syllable_ids, ids), axis=0)

    def compute_output_shape(self, ids_shape: Shape) -> Shape:
        return (*ids_shape, self.width)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "readings": self.readings, "width": self.width}

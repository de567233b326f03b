"""Sorts sounds of any rate, length and number of channels into classes. It needs the audio extra.
Data: DATA/{train,val}/<class>/<sound>, or DATA/<class>/<sound> for a seeded split."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import matplotlib
import numpy as np
import tensorflow as tf
from PIL import Image

from hornwork import serving
from hornwork.data import folders, sounds
from hornwork.data.file_set import FileSet
from hornwork.flags.fields import FlagError, flag
from hornwork.models.backbones.sound_network import log_mel, sound_features
from hornwork.report.sections import Section, card, cards, spaced
from hornwork.tasks.base import Call, Endpoint, Facts
from hornwork.tasks.class_tree import ClassTree
from hornwork.tasks.classifier import Classifier
from hornwork.training import inference

_SHOWN, _THUMBNAIL = 16, 80


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyAudio(Classifier):
    """A log-mel spectrogram under a CNN14-style network."""

    sampling_rate: int = flag(
        16000, "The network's samples in a second.", at_least=1000, at_most=96000
    )
    seconds: float = flag(
        2.0, "The window. A longer sound is the mean of its windows.", at_least=0.05, at_most=60
    )
    mel_bands: int = flag(64, "The spectrogram's height.", at_least=2, at_most=256)
    width: int = flag(16, "The first block's channels. CNN14 has 64.", at_least=1)
    depth: int = flag(4, "The blocks, each of which doubles them. CNN14 has 6.", at_least=1)
    dropout: float = flag(0.2, "The share of the pooled features to drop.", at_least=0, below=1)
    stretch: float = flag(0.1, "Change the speed by up to this share.", at_least=0, at_most=0.5)

    medium: ClassVar[folders.Medium] = sounds.SOUNDS

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.mel_bands, 100 * self.seconds) < 2 ** (self.depth - 1):
            raise FlagError(
                f"--depth={self.depth} halves the spectrogram too often for "
                f"--mel_bands={self.mel_bands} and --seconds={self.seconds}."
            )

    @property
    def _size(self) -> int:
        return round(self.seconds * self.sampling_rate)

    def _resample(self, samples: Any, rate: Any) -> Any:
        return sounds.resample(samples, rate, self.seconds, self._size)

    def load(self, entries: Sequence[folders.Entry]) -> FileSet:
        def prepare(sound: tuple[np.ndarray, int]) -> np.ndarray:
            return self._resample(sound[0][None], sound[1])[0].numpy()

        return FileSet.read(entries, prepare, self.skip_bad_files)

    def build_model(self, facts: Facts) -> keras.Model:
        waves = keras.Input((self._size,), dtype="float32", name="waves")
        spectrogram = log_mel(waves, self.sampling_rate, self.mel_bands)
        features = sound_features(spectrogram, self.width, self.depth, self.dropout)
        return self.with_head(waves, features, facts)

    def training_batch(
        self, examples: FileSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        waves = np.stack([self._random_window(x, rng) for x in examples.arrays(indices)])
        return waves.astype("float32"), self.one_hot(examples.labels[indices], facts)

    def _random_window(self, wave: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A part of a long sound, or a short one anywhere in silence."""
        steps = np.arange(self._size) * rng.uniform(1 - self.stretch, 1 + self.stretch)
        start = rng.uniform() * (len(wave) - 1 - steps[-1])
        return np.interp(start + steps, np.arange(len(wave)), wave, left=0, right=0)

    def logits(
        self, model: keras.Model, examples: FileSet
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in inference.batch_rows(len(examples), self.batch_size):
            each = [sounds.windows(x[None], self._size) for x in examples.arrays(rows)]
            parts, shares = (np.concatenate(x, axis=1)[0] for x in zip(*each, strict=True))
            logits = inference.infer(model, _taking(parts), len(parts), self.batch_size)
            starts = np.cumsum([0, *(x.shape[1] for _, x in each[:-1])])
            yield rows, np.add.reduceat(logits * shares[:, None], starts)

    def thumbnail(self, model: keras.Model, examples: FileSet, row: int) -> np.ndarray:
        wave = examples.arrays([row])[0][: self._size]
        wave = np.pad(wave, (0, self._size - len(wave)))
        levels = keras.ops.convert_to_numpy(log_mel(wave, self.sampling_rate, self.mel_bands))
        colours = matplotlib.colormaps["magma"](matplotlib.colors.Normalize()(levels), bytes=True)
        return np.asarray(Image.fromarray(colours[::-1, :, :3]).resize((_THUMBNAIL, _THUMBNAIL)))

    def illustrate(self, model: keras.Model, examples: FileSet, facts: Facts) -> list[Section]:
        def shown(row: int) -> str:
            name, _, label, _ = examples.entries[row]
            return card(self.thumbnail(model, examples, row), name, [label, Path(name).name])

        note = "The first window of some validation sounds. Time runs right, and pitch up."
        heard = Section("Spectrograms", note, cards(map(shown, spaced(len(examples), _SHOWN))))
        return [heard, *super().illustrate(model, examples, facts)]

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        tree = ClassTree(facts)

        def serve(call: Call, samples: Any, rate: Any) -> Any:
            parts, shares = sounds.windows(self._resample(samples, rate), self._size)
            logits = call(model, tf.reshape(parts, (-1, self._size)))
            logits = tf.reshape(logits, (tf.shape(parts)[0], -1, tree.size))
            return tf.exp(tree.log_probabilities(tf.reduce_sum(logits * shares[..., None], axis=1)))

        signature = [
            tf.TensorSpec((None, None, None), tf.float32, "sounds"),
            tf.TensorSpec((), tf.int32, "sampling_rate"),
        ]
        rng = np.random.default_rng(0)
        probes = [
            (rng.standard_normal(shape, np.float32), np.int32(rate))
            for shape, rate in [((1, 900, 1), 44100), ((3, self._size + 9, 2), self.sampling_rate)]
        ]
        names = serving.names(facts["class_names"])
        return {"serve": Endpoint(signature, serve, probes), "class_names": names}


def _taking(array: np.ndarray) -> inference.Arguments:
    return lambda rows: (array[rows],)

"""Sound classification with a CNN14-style network on a log-mel spectrogram."""

import dataclasses
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, final

import keras
import matplotlib
import numpy as np
import tensorflow as tf
from PIL import Image
from scipy.io import wavfile

from hornwork.core.outputs import Outputs
from hornwork.data import folders, splits
from hornwork.data.entries import Entry
from hornwork.data.file_dataset import FileDataset
from hornwork.data.reading import without_bad_files
from hornwork.data.split_readers import FileReader
from hornwork.flags.fields import FlagError, flag
from hornwork.models.backbones.sound_network import log_mel, sound_features
from hornwork.report import previews
from hornwork.report.classes import Predictions
from hornwork.report.sections import Section, card, cards, spaced
from hornwork.tasks.base import WHOLE, Call, Endpoint, Evaluation, Service, Uploads
from hornwork.tasks.classify_audio import sounds
from hornwork.tasks.options.folders import Classifier
from hornwork.tasks.shared import classification, endpoints
from hornwork.tasks.shared.class_folders import with_label_tables
from hornwork.tasks.shared.classification import Logits, Metadata
from hornwork.training import inference

_SHOWN, _THUMBNAIL = 16, 80


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyAudio(Classifier):
    """Sorts sounds into classes."""

    sampling_rate: int = flag(
        16000, "Resample every sound to this rate, in Hz.", at_least=1000, at_most=96000
    )
    seconds: float = flag(
        2.0,
        "The length of the model's input window, in seconds. The prediction for a longer sound is "
        "averaged over its windows.",
        at_least=0.05,
        at_most=60,
    )
    mel_bands: int = flag(
        64, "The number of mel bands in the spectrogram.", at_least=2, at_most=256
    )
    width: int = flag(16, "The number of channels in the first block. CNN14 has 64.", at_least=1)
    depth: int = flag(
        4, "The number of blocks. Each doubles the channels. CNN14 has 6.", at_least=1
    )
    dropout: float = flag(0.2, "The dropout rate on the pooled features.", at_least=0, below=1)
    stretch: float = flag(
        0.1,
        "Randomly change the speed of training sounds by up to this fraction. 0 turns it off.",
        at_least=0,
        at_most=0.5,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.mel_bands, 100 * self.seconds) < 2 ** (self.depth - 1):
            raise FlagError(
                f"--depth={self.depth} halves the spectrogram too often for "
                f"--mel_bands={self.mel_bands} and --seconds={self.seconds}. Lower --depth, or "
                "raise those flags."
            )

    @property
    def _size(self) -> int:
        """The number of samples in a window."""
        return round(self.seconds * self.sampling_rate)

    @property
    def _layout(self) -> splits.DatasetFormat:
        return with_label_tables(self, folders.class_folders(sounds.SOUNDS), sounds.SOUNDS)

    def _resample(self, samples: Any, rate: Any) -> Any:
        return sounds.resample(samples, rate, self.seconds, self._size)

    def _load(self, entries: Sequence[Entry]) -> FileDataset:
        def read(entry: Entry) -> np.ndarray:
            samples, rate = sounds.decode(Path(entry.name))
            return self._resample(samples[None], rate)[0].numpy()

        return FileDataset(entries, read, self.skip_bad_files).checked(self.check_files)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[FileDataset, FileDataset, Metadata]:
        return classification.read_training(self, self._layout, self._load, seed, stored)

    def read_validation(self, data: str, metadata: Metadata) -> FileDataset:
        return FileReader(self, self._layout, self._load).validation(data, metadata)

    def preview(
        self, training: FileDataset, validation: FileDataset, metadata: Any
    ) -> list[Section]:
        return previews.of_splits(
            training, validation, lambda x: previews.files(x, previews.waveform)
        )

    def build_model(self, metadata: Metadata) -> keras.Model:
        waves = keras.Input((self._size,), dtype="float32", name="waves")
        spectrogram = log_mel(waves, self.sampling_rate, self.mel_bands)
        features = sound_features(spectrogram, self.width, self.depth, self.dropout)
        return classification.with_head(waves, features, metadata)

    def objective(self, metadata: Metadata) -> dict[str, Any]:
        return classification.objective(self, metadata)

    def training_batch(
        self,
        examples: FileDataset,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Metadata,
        part: slice = WHOLE,
    ) -> tuple:
        loaded = (examples.cache.at(examples.items, row) for row in indices[part])
        draws, waves, ids = rng.uniform(size=(len(indices), 2))[part], [], []
        for (row, wave), (speed, offset) in zip(loaded, draws, strict=True):
            waves.append(self._window(wave, 1 + self.stretch * (2 * speed - 1), offset))
            ids.append(examples.labels[row])
        return np.stack(waves, dtype=np.float32), classification.one_hot(np.array(ids), metadata)

    def _window(self, wave: np.ndarray, speed: float, offset: float) -> np.ndarray:
        """Return a random crop of a long sound, or a short sound at a random offset in silence."""
        steps = np.arange(self._size) * speed
        start = offset * (len(wave) - 1 - steps[-1])
        return np.interp(start + steps, np.arange(len(wave)), wave, left=0, right=0)

    def _logits(self, model: keras.Model, examples: FileDataset) -> Logits:
        def mean_of_windows(rows: np.ndarray) -> np.ndarray:
            windowed = [sounds.windows(x[None], self._size) for x in examples.arrays(rows)]
            windows, weights = (np.concatenate(x, axis=1)[0] for x in zip(*windowed, strict=True))
            logits = inference.collect(
                lambda batch: inference.call(model, windows[batch]), len(windows), self.batch_size
            )
            starts = np.cumsum([0, *(x.shape[1] for _, x in windowed[:-1])])
            return np.add.reduceat(logits * weights[:, None], starts)

        return inference.batches(mean_of_windows, len(examples), self.batch_size)

    @without_bad_files
    def score(self, model: keras.Model, examples: FileDataset, metadata: Metadata) -> Evaluation:
        logits = self._logits(model, examples)
        metrics, predictions = classification.evaluate(self, logits, examples, metadata)
        return classification.evaluation(
            metrics,
            predictions,
            examples,
            metadata,
            lambda: self._report_sections(predictions, examples, metadata),
        )

    def _thumbnail(self, examples: FileDataset, row: int) -> np.ndarray:
        wave = examples.arrays([row])[0][: self._size]
        wave = np.pad(wave, (0, self._size - len(wave)))
        levels = keras.ops.convert_to_numpy(log_mel(wave, self.sampling_rate, self.mel_bands))
        colors = matplotlib.colormaps["magma"](matplotlib.colors.Normalize()(levels), bytes=True)
        return np.asarray(Image.fromarray(colors[::-1, :, :3]).resize((_THUMBNAIL, _THUMBNAIL)))

    def _report_sections(
        self, predictions: Predictions, examples: FileDataset, metadata: Metadata
    ) -> list[Section]:
        thumbnail = functools.partial(self._thumbnail, examples)

        def shown(row: int) -> str:
            name, label = examples.entries[row].name, examples.entries[row].class_name
            return card(thumbnail(row), name, [label, Path(name).name])

        note = "The first window of some validation sounds, with time across and frequency up."
        section = Section("Spectrograms", note, cards(map(shown, spaced(len(examples), _SHOWN))))
        return [section, *classification.mistakes(predictions, examples, thumbnail, metadata)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        examples = self._load(folders.list_inputs(inputs, sounds.SOUNDS))
        return classification.records(self, self._logits(model, examples), examples, metadata)

    def service(self, model: keras.Model, metadata: Any) -> Service:
        file = io.BytesIO()
        wavfile.write(file, self.sampling_rate, np.zeros(self._size, np.int16))
        return Service(file.getvalue(), files=Uploads("sound", sounds.samples_in))

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        tree = classification.tree_of(metadata)

        def serve(call: Call, samples: Any, rate: Any) -> Any:
            windows, weights = sounds.windows(self._resample(samples, rate), self._size)
            logits = call(model, tf.reshape(windows, (-1, self._size)))
            logits = tf.reshape(logits, (tf.shape(windows)[0], -1, tree.size))
            mean = tf.reduce_sum(logits * weights[..., None], axis=1)
            return tf.exp(tree.log_probabilities(mean))

        signature = [
            tf.TensorSpec((None, None, None), tf.float32, "sounds"),
            tf.TensorSpec((), tf.int32, "sampling_rate"),
        ]
        rng = np.random.default_rng(0)
        probes = [
            (rng.standard_normal(shape, np.float32), np.int32(rate))
            for shape, rate in [((1, 900, 1), 44100), ((3, self._size + 9, 2), self.sampling_rate)]
        ]
        served = {"serve": Endpoint(signature, serve, probes)}
        return endpoints.top_classes(served, "serve", metadata["class_names"], self.top_k)

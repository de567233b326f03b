"""A sound file as mono windows of one length and rate."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from hornwork.core import extras
from hornwork.core.errors import BadFile
from hornwork.data.folders import Medium

MAX_SECONDS = 600


def decode(path: Path) -> tuple[np.ndarray, int]:
    """Float32 (samples, channels), and the samples in a second."""
    soundfile = extras.require("soundfile", "audio", "classify_audio")
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            if file.frames > MAX_SECONDS * file.samplerate:
                raise BadFile(f"The sound {path} is over {MAX_SECONDS} seconds. Cut it into clips.")
            samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
    except (soundfile.LibsndfileError, OSError) as error:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise BadFile(f"Cannot read the sound {path}: {cause}.") from None
    if not (samples.size and np.isfinite(samples).all()):
        raise BadFile(f"The sound {path} has no samples, or some that are not finite.")
    return samples, rate


SOUNDS = Medium("sound", (".aif", ".aiff", ".au", ".caf", ".flac", ".mp3", ".ogg", ".opus", ".wav"))


def _lengths(waves: Any) -> Any:
    """Up to the last sample that is not zero."""
    return tf.math.count_nonzero(tf.cumsum(tf.abs(waves), axis=1, reverse=True), axis=1)


def resample(sounds: Any, rate: Any, seconds: float, size: int) -> Any:
    """(batch, samples, channels) as mono with a peak of 1, and with `size` samples in `seconds`.

    Each window's spectrum is cut or padded alone, so zeros at the end change nothing before them.
    """
    mono = tf.reduce_mean(sounds, axis=-1)
    mono = tf.math.divide_no_nan(mono, tf.reduce_max(tf.abs(mono), axis=1, keepdims=True))
    given = tf.cast(tf.round(tf.cast(rate, tf.float64) * seconds), tf.int32)
    lengths = tf.maximum(_lengths(mono) * size // tf.cast(given, tf.int64), 1)

    batch, samples = tf.unstack(tf.shape(mono))
    parts = tf.reshape(tf.pad(mono, [(0, 0), (0, -samples % given)]), (batch, -1, given))
    spectra = tf.signal.rfft(parts, [given])[..., : size // 2 + 1]
    spectra = tf.pad(spectra, [(0, 0), (0, 0), (0, size // 2 + 1 - tf.shape(spectra)[2])])
    parts = tf.signal.irfft(spectra, [size]) * (size / tf.cast(given, tf.float32))
    waves = tf.reshape(parts, (batch, -1))[:, : tf.reduce_max(lengths)]
    return waves * tf.sequence_mask(lengths, dtype=tf.float32)


def windows(waves: Any, size: int) -> tuple[Any, Any]:
    """(batch, windows, size), and each one's share of its sound. Zeros at the end are padding."""
    parts = tf.signal.frame(waves, size, size, pad_end=True)
    lengths = tf.maximum(_lengths(waves), 1)[:, None]
    filled = tf.clip_by_value(lengths - size * tf.range(tf.shape(parts, tf.int64)[1]), 0, size)
    return parts, tf.cast(filled / lengths, tf.float32)

"""A sound file as mono windows of one length and rate."""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf

from hornwork.core import extras
from hornwork.core.errors import BadFile
from hornwork.data.folders import FileType

MAX_SECONDS = 600
_BLOCK = 2**16


def decode(path: Path) -> tuple[np.ndarray, int]:
    """Float32 (samples, channels), and the samples in a second."""
    soundfile = extras.require("soundfile", "audio", "classify_audio")
    try:
        with _opened(path) as source, _as_stream(soundfile)(source, closefd=False) as file:
            rate, blocks = file.samplerate, [np.zeros((0, file.channels), np.float32)]
            while len(block := file.read(_BLOCK, dtype="float32", always_2d=True)):
                blocks.append(block)
                if (len(blocks) - 2) * _BLOCK + len(block) > MAX_SECONDS * rate:
                    raise BadFile(
                        f"The sound {path} is over {MAX_SECONDS} seconds. Cut it into clips."
                    )
            samples = np.concatenate(blocks)
    except (soundfile.LibsndfileError, OSError) as error:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise BadFile(f"Cannot read the sound {path}: {cause}.") from None
    if not (samples.size and np.isfinite(samples).all()):
        raise BadFile(f"The sound {path} has no samples, or some that are not finite.")
    return samples, rate


def _as_stream(soundfile: Any) -> type:
    """A header may state no length, or a guess. So a file is read to its end, with no seek."""
    return type("Stream", (soundfile.SoundFile,), {"seekable": lambda _: False})


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO | int]:
    """libsndfile stops at its guess of the length of an MP3 that states none, but not in a pipe."""
    with path.open("rb") as file:
        if (start := _bare_mp3_start(file)) is None:
            file.seek(0)
            yield file
            return
        file.seek(start)
        reading, writing = os.pipe()
        feeder = threading.Thread(target=_feed, args=(file, writing))
        feeder.start()
        try:
            yield reading
        finally:
            os.close(reading)
            feeder.join()


def _bare_mp3_start(file: BinaryIO) -> int | None:
    """Where the first frame is, past any ID3 tag, in an MP3 with no Xing header."""
    tag = file.read(10)
    start = 10 + sum(x << 7 * n for n, x in enumerate(tag[:5:-1])) if tag.startswith(b"ID3") else 0
    file.seek(start)
    frame = file.read(64)
    is_bare = frame[:2] >= b"\xff\xe0" and b"Xing" not in frame and b"Info" not in frame
    return start if is_bare else None


def _feed(file: BinaryIO, pipe: int) -> None:
    with contextlib.suppress(BrokenPipeError), os.fdopen(pipe, "wb") as stream:
        shutil.copyfileobj(file, stream)


SOUNDS = FileType(
    "sound", (".aif", ".aiff", ".au", ".caf", ".flac", ".mp3", ".ogg", ".opus", ".wav")
)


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

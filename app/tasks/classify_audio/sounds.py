"""Decoding sound files, and cutting them into mono windows of one length and sampling rate."""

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
_BLOCK_SIZE = 2**16


def decode(path: Path) -> tuple[np.ndarray, int]:
    """Return the float32 samples, of shape (samples, channels), and the sampling rate."""
    soundfile = extras.require("soundfile", "audio", "classify_audio")
    try:
        with _opened(path) as source, _as_stream(soundfile)(source, closefd=False) as file:
            rate, blocks = file.samplerate, [np.zeros((0, file.channels), np.float32)]
            while len(block := file.read(_BLOCK_SIZE, dtype="float32", always_2d=True)):
                blocks.append(block)
                if (len(blocks) - 2) * _BLOCK_SIZE + len(block) > MAX_SECONDS * rate:
                    raise BadFile(
                        f"The sound {path} is over {MAX_SECONDS} seconds long. Cut it into clips."
                    )
            samples = np.concatenate(blocks)
    except (soundfile.LibsndfileError, OSError) as error:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise BadFile(f"Cannot read the sound {path}: {cause}.") from None
    if not (samples.size and np.isfinite(samples).all()):
        raise BadFile(f"The sound {path} has no samples, or has NaN or infinite samples.")
    return samples, rate


def _as_stream(soundfile: Any) -> type:
    """Return a SoundFile class that never seeks, as a header's length may be missing or wrong."""
    return type("Stream", (soundfile.SoundFile,), {"seekable": lambda _: False})


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO | int]:
    """Open a sound file. An MP3 that does not state its length is fed through a pipe.

    Otherwise libsndfile would estimate the length, and stop reading there.
    """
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
    """Return the offset of the first frame in an MP3 with no Xing header, or else None."""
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
    """Return each waveform's length without its trailing zeros."""
    return tf.math.count_nonzero(tf.cumsum(tf.abs(waves), axis=1, reverse=True), axis=1)


def resample(sounds: Any, rate: Any, seconds: float, size: int) -> Any:
    """Make (batch, samples, channels) mono, with a peak of 1 and `size` samples per `seconds`.

    Each window is resampled separately by FFT, so trailing zeros do not affect earlier samples.
    """
    mono = tf.reduce_mean(sounds, axis=-1)
    mono = tf.math.divide_no_nan(mono, tf.reduce_max(tf.abs(mono), axis=1, keepdims=True))
    in_size = tf.cast(tf.round(tf.cast(rate, tf.float64) * seconds), tf.int32)
    lengths = tf.maximum(_lengths(mono) * size // tf.cast(in_size, tf.int64), 1)

    batch, samples = tf.unstack(tf.shape(mono))
    frames = tf.reshape(tf.pad(mono, [(0, 0), (0, -samples % in_size)]), (batch, -1, in_size))
    spectra = tf.signal.rfft(frames, [in_size])[..., : size // 2 + 1]
    spectra = tf.pad(spectra, [(0, 0), (0, 0), (0, size // 2 + 1 - tf.shape(spectra)[2])])
    frames = tf.signal.irfft(spectra, [size]) * (size / tf.cast(in_size, tf.float32))
    waves = tf.reshape(frames, (batch, -1))[:, : tf.reduce_max(lengths)]
    return waves * tf.sequence_mask(lengths, dtype=tf.float32)


def windows(waves: Any, size: int) -> tuple[Any, Any]:
    """Return the windows (batch, windows, size), and the fraction of its sound that each holds.

    Trailing zeros count as padding.
    """
    frames = tf.signal.frame(waves, size, size, pad_end=True)
    lengths = tf.maximum(_lengths(waves), 1)[:, None]
    filled = tf.clip_by_value(lengths - size * tf.range(tf.shape(frames, tf.int64)[1]), 0, size)
    return frames, tf.cast(filled / lengths, tf.float32)

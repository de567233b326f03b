"""Decoding sound files, and cutting them into mono windows of one length and sampling rate."""

import contextlib
import io
import os
import re
import shutil
import struct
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
_RATES = range(50, 1_000_001)  # Resampling takes time and memory in proportion to the rate.
_BLOCK_SIZE = 2**16
_OPPOSITE_PHASE = -0.5  # Channels with a lower correlation lose most of their energy in a mix.
_WAV_TAGS = re.compile(rb"LIST....(INFO|adtl)|(id3|ID3) ....ID3|TAG.{125}\Z", re.DOTALL)


def decode(path: Path) -> tuple[np.ndarray, int]:
    """Return the float32 samples, of shape (samples, channels), and the sampling rate."""
    soundfile = extras.require("soundfile", "audio", "classify_audio")
    try:
        with _opened(path) as source, _as_stream(soundfile)(source, closefd=False) as file:
            rate, blocks = file.samplerate, [np.zeros((0, file.channels), np.float32)]
            if rate not in _RATES:
                raise BadFile(f"The sound {path} states an impossible sampling rate, {rate:,} Hz.")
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


def samples_in(path: Path) -> int:
    """Return the samples of all channels, by the header. Decoding reports an unreadable file."""
    soundfile = extras.require("soundfile", "audio", "classify_audio")
    with contextlib.suppress(soundfile.LibsndfileError):
        header = soundfile.info(path)
        return min(header.frames, MAX_SECONDS * header.samplerate) * header.channels
    return 0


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
            finished = _finished_wav(file)
            file.seek(0)
            yield finished or file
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


def _finished_wav(file: BinaryIO) -> BinaryIO | None:
    """Return a copy with true sizes of a WAV file whose header was never finished, or else None."""
    length, _ = file.seek(0, os.SEEK_END), file.seek(0)
    if not re.match(rb"(RIFF|RF64)....WAVE", head := file.read(36), re.DOTALL):
        return None
    start, byte_rate = 12, 0
    while file.seek(start) + 8 <= length:
        name, size = struct.unpack("<4sI", file.read(8))
        start += 8
        if name == b"data":
            break
        if name == b"fmt ":
            byte_rate = int.from_bytes(file.read(12)[8:], "little")
        start += size + size % 2
    else:
        return None
    end = start + (int.from_bytes(head[28:], "little") if head.startswith(b"RF64") else size)
    # A short tail is padding or an unknown tag.
    if end <= length and (4 * (length - end) < end - start or _ends_samples(file, end, length)):
        return None
    file.seek(0)
    content = bytearray(file.read(min(length, start + (MAX_SECONDS + 60) * byte_rate, 2**32 - 1)))
    if tags := _WAV_TAGS.search(content, max(start, len(content) - 2**20)):
        del content[tags.start() :]
    content[:8] = struct.pack("<4sI", b"RIFF", len(content) - 8)
    content[start - 4 : start] = struct.pack("<I", len(content) - start)
    return io.BytesIO(content)


def _ends_samples(file: BinaryIO, end: int, length: int) -> bool:
    """Return whether another chunk, an ID3 tag or the end of the file is at the offset `end`."""
    file.seek(end)
    chunk = re.match(rb"\0?(?:ID3[\2-\4]\0|APETAGEX|\Z|[\w ]{4}(....))", file.read(9), re.DOTALL)
    return chunk is not None and int.from_bytes(chunk[1] or b"", "little") <= length - end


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


def _mono(sounds: Any) -> Any:
    """Average the channels, after inverting those that are in opposite phase to the loudest."""
    sums = tf.reduce_sum(sounds, axis=1, keepdims=True)
    is_filled = tf.reduce_any(sounds != 0, axis=2, keepdims=True)  # Padding must not count.
    count = tf.reduce_sum(tf.cast(is_filled, sounds.dtype), axis=1, keepdims=True)
    centered = tf.where(is_filled, sounds - tf.math.divide_no_nan(sums, count), 0)
    norms = tf.norm(centered, axis=1)
    loudest = tf.gather(centered, tf.argmax(norms, axis=1), axis=2, batch_dims=1)
    products = tf.reduce_sum(centered * loudest[..., None], axis=1)
    is_opposite = products < _OPPOSITE_PHASE * norms * tf.reduce_max(norms, axis=1, keepdims=True)
    return tf.reduce_mean(tf.where(is_opposite[:, None], -sounds, sounds), axis=-1)


def resample(sounds: Any, rate: Any, seconds: float, size: int) -> Any:
    """Make (batch, samples, channels) mono, with a peak of 1 and `size` samples per `seconds`.

    Each window is resampled separately by FFT, so trailing zeros do not affect earlier samples.
    """
    mono = _mono(sounds)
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

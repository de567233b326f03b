"""Image decoding in TensorFlow operations, for SavedModels.

The pixels equal those of `decoding.decode`. TensorFlow's decoders alone ignore EXIF rotation, drop
transparency, and by default round JPEGs differently.
"""

from typing import Any

import tensorflow as tf

from hornwork.data.images.decoding import MAX_PIXELS
from hornwork.data.images.resizing import to_uint8

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PN"
_ORIENTATION_TAG, _ENTRY_BYTES, _MAX_EXIF_BYTES = 0x0112, 12, 2**16


def decode(content: Any, white_level: int = 0) -> Any:
    """Decode a JPEG or PNG to upright uint8 (height, width, 3), with transparency on white."""
    start = tf.strings.substr(content, 0, len(_JPEG))
    is_jpeg = start == _JPEG
    content = _asserted(is_jpeg | (start == _PNG), "An image is not a JPEG or PNG file.", content)
    pixels = tf.cond(
        is_jpeg, lambda: _decode_jpeg(content), lambda: _decode_png(content, white_level)
    )
    exif = tf.cond(is_jpeg, lambda: _after(content, b"Exif\0\0"), lambda: _after(content, b"eXIf"))
    return tf.ensure_shape(_upright(pixels, _orientation(exif)), (None, None, 3))


def _asserted(condition: Any, problem: str, content: Any) -> Any:
    """Return `content` with a control dependency on asserting `condition`."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [problem])]):
        return tf.identity(content)


def _within_the_limit(sides: Any, content: Any) -> Any:
    count = tf.reduce_prod(tf.cast(sides, tf.float64))
    return _asserted(count <= MAX_PIXELS, f"An image is over {MAX_PIXELS:,} pixels.", content)


def _decode_jpeg(content: Any) -> Any:
    content = _within_the_limit(tf.io.extract_jpeg_shape(content)[:2], content)
    return tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")


def _decode_png(content: Any, white_level: int) -> Any:
    sides = tf.io.decode_raw(tf.strings.substr(content, 16, 8), tf.int32, little_endian=False)
    values = tf.cast(tf.io.decode_png(_within_the_limit(sides, content), 4, tf.uint16), tf.float32)
    # For a file of under 8 bits with no transparency, TensorFlow returns a wrong alpha.
    header = tf.strings.split(content, b"IDAT", maxsplit=1)[0]
    has_table = tf.size(tf.strings.split(header, b"tRNS")) > 1
    bits, color_type = tf.unstack(tf.io.decode_raw(tf.strings.substr(content, 24, 2), tf.uint8), 2)
    opacity = tf.where(has_table | (color_type >= 4), values[..., 3:] / 65535, 1.0)
    white = tf.where(bits == 16, float(white_level or 65535), 65535.0)
    return to_uint8(tf.minimum(values[..., :3] * 255 / white, 255) * opacity + 255 * (1 - opacity))


def _after(content: Any, marker: bytes) -> Any:
    """Return the bytes that follow `marker` as integers, padded with zeros."""
    parts = tf.concat([tf.strings.split(content, marker, maxsplit=1), [b""]], axis=0)
    return tf.cast(tf.io.decode_raw(parts[1], tf.uint8, fixed_length=_MAX_EXIF_BYTES), tf.int64)


def _orientation(exif: Any) -> Any:
    """Return the orientation tag of the first EXIF directory, or 0 if there is none."""
    is_little_endian = exif[0] == ord("I")

    def number(offsets: Any, size: int) -> Any:
        steps = tf.range(size, dtype=tf.int64)
        digits = tf.gather(exif, tf.minimum(offsets[..., None] + steps, _MAX_EXIF_BYTES - 1))
        return tf.reduce_sum(digits * 256 ** tf.where(is_little_endian, steps, steps[::-1]), -1)

    is_tiff = number(tf.constant(2, tf.int64), 2) == 42
    directory = number(tf.constant(4, tf.int64), 4)
    entries = directory + 2 + _ENTRY_BYTES * tf.range(number(directory, 2))
    matches = entries[is_tiff & (number(entries, 2) == _ORIENTATION_TAG)]
    return tf.reduce_sum(number(matches[:1] + 8, 2))


def _upright(pixels: Any, orientation: Any) -> Any:
    def is_among(*values: int) -> Any:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    axes = tf.where(is_among(5, 6, 7, 8), [1, 0, 2], [0, 1, 2])
    mirrored = tf.boolean_mask([0, 1], [is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])
    return tf.reverse(tf.transpose(pixels, axes), mirrored)

"""Building blocks for the SavedModel's endpoints."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from hornwork.data.images import in_graph, resizing
from hornwork.flags.fields import Size, sides
from hornwork.tasks.base import Call, Endpoint
from hornwork.training import devices

IMAGES = tf.TensorSpec((None, None, None, 3), tf.uint8, name="images")
TEXT_PROBES = [
    (np.array(x, object),) for x in (["a"], ["It's 9:30, Zoë.", "", "你好 and so on and on"])
]


def strings(name: str, rank: int = 1) -> tf.TensorSpec:
    return tf.TensorSpec((None,) * rank, tf.string, name=name)


def names(values: Sequence[str]) -> Endpoint:
    """Return an endpoint that takes no arguments and returns `values`."""
    encoded = [name.encode(errors="surrogateescape") for name in values]
    return Endpoint([], lambda _: tf.constant(encoded, tf.string))


def on_images(function: Callable[[Call, Any], Any], size: Size, **options: Any) -> Endpoint:
    """Return an endpoint for uint8 images of any size. The training `size` shapes its probes."""
    rng, (height, width) = np.random.default_rng(0), sides(size)
    shapes = [(devices.current().min_image_batch, 5, 7, 3), (3, height, width + 9, 3)]
    probes = [(rng.integers(0, 256, shape, np.uint8),) for shape in shapes]
    return Endpoint([IMAGES], function, probes, **options)


def on_resized_images(
    function: Callable[[Call, Any], Any], size: Size, mode: str, white_level: int
) -> dict[str, Endpoint]:
    """Return `serve` and `serve_encoded`. `function` gets float32 images resized to `size`."""

    def resized(content: Any) -> Any:
        return resizing.resize(in_graph.decode(content, white_level), size, mode)

    def serve(call: Call, pixels: Any) -> Any:
        return function(call, tf.cast(resizing.resize(pixels, size, mode), tf.float32))

    def serve_encoded(serve: Callable, files: Any) -> Any:
        return serve(_each(resized, files, tf.TensorSpec((*sides(size), 3), tf.uint8)))

    served = {"serve": on_images(serve, size), "serve_encoded": _on_files(serve_encoded)}
    return served | _on_16_bits(white_level)


def _on_16_bits(white_level: int) -> dict[str, Endpoint]:
    """Return `serve_uint16` if the run was trained on 16-bit images."""

    def serve_uint16(serve: Callable, values: Any) -> Any:
        return serve(resizing.to_uint8(tf.cast(values, tf.float32) * 255 / white_level))

    # TensorFlow Serving's REST API cannot send uint16. NumPy's uint16 arrays convert to int32.
    signature = [tf.TensorSpec(IMAGES.shape, tf.int32, name="images")]
    probe = (np.full((2, 5, 7, 3), white_level // 2, np.uint16),)
    endpoint = Endpoint(signature, serve_uint16, [probe], is_compared=False, builds_on="serve")
    return {"serve_uint16": endpoint} if white_level else {}


def encoded_at_native_size(dtype: tf.DType, white_level: int) -> dict[str, Endpoint]:
    """Return `serve_encoded` for a `serve` that gives `dtype` values at each image's own size.

    Each result is zero-padded at the bottom and on the right to the size of the largest.
    """

    def serve_encoded(serve: Callable, files: Any) -> Any:
        def run(content: Any) -> tuple[Any, Any]:
            result = serve(in_graph.decode(content, white_level)[None])[0]
            return tf.io.serialize_tensor(result), tf.shape(result)  # A loop stacks only one shape.

        def padded(result: Any) -> Any:
            result = tf.io.parse_tensor(result, dtype)
            missing = tf.reduce_max(shapes, axis=0) - tf.shape(result)
            return tf.pad(result, tf.stack([0 * missing, missing], axis=1))

        results, shapes = _each(run, files, (tf.string, tf.int32))
        return tf.ensure_shape(_each(padded, results, dtype), [None] * (1 + shapes.shape[1]))

    return {"serve_encoded": _on_files(serve_encoded), **_on_16_bits(white_level)}


def as_png(white_level: int, to_pixels: Callable[[Any], Any] = tf.identity) -> Endpoint:
    """Return an endpoint from image files to PNG files.

    `to_pixels` converts a result of `serve` to uint8 (height, width, 1 or 3).
    """

    def serve_png(serve: Callable, files: Any) -> dict[str, Any]:
        def run(content: Any) -> Any:
            return tf.io.encode_png(
                to_pixels(serve(in_graph.decode(content, white_level)[None])[0])
            )

        # TensorFlow Serving encodes an output in base64 if its name ends in _bytes.
        return {"png_bytes": _each(run, files, tf.string)}

    return _on_files(serve_png)


def top_classes(
    served: dict[str, Endpoint],
    base: str,
    class_names: Sequence[str],
    count: int,
    weights: Any = 1.0,
) -> dict[str, Endpoint]:
    """Add `class_names` to `served`, and `top_classes`, which ranks `base` times `weights`."""
    listed = names(class_names)

    def named(probabilities: Callable, *request: Any) -> dict[str, Any]:
        values = probabilities(*request)
        ids = tf.math.top_k(tf.multiply(values, weights), min(count, len(class_names))).indices
        scores = tf.gather(values, ids, batch_dims=1)
        return {"classes": tf.gather(listed.function(None), ids), "scores": scores}

    top = Endpoint(served[base].signature, named, served[base].probes[:1], builds_on=base)
    return {**served, "class_names": listed, "top_classes": top}


def _each(function: Callable, items: Any, result: Any) -> Any:
    return tf.map_fn(function, items, fn_output_signature=result, parallel_iterations=1)


def _on_files(function: Callable[[Callable, Any], Any]) -> Endpoint:
    files = [io.BytesIO(), io.BytesIO()]
    Image.new("RGB", (7, 5), "teal").save(files[0], "jpeg")
    Image.new("L", (3, 9)).save(files[1], "png")
    probe = (np.array([x.getvalue() for x in files], object),)
    return Endpoint([strings("image_bytes")], function, [probe], builds_on="serve")

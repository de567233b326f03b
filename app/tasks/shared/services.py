"""What the tasks that predict for images tell `hornwork serve`."""

import io
import math
from pathlib import Path

from PIL import Image

from hornwork.data.images import decoding
from hornwork.tasks.base import Service, Uploads


def _pixels_in(path: Path) -> int:
    return math.prod(decoding.upright_size(path))


def of_images() -> Service:
    Image.new("RGB", (64, 48), "teal").save(png := io.BytesIO(), "png")
    return Service(png.getvalue(), files=Uploads("image", _pixels_in))


def of_whole_images() -> Service:
    """For a network that runs at an image's own size. A phone's photograph is within the limit."""
    return of_images()._replace(files=Uploads("image", _pixels_in, most=13_000_000))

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

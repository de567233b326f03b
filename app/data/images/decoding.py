"""An image file as the upright RGB pixels that a viewer shows."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps

from hornwork.core.errors import BadFile, UserError

EXTENSIONS = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
MAX_PIXELS = 80_000_000

# MAX_PIXELS is below the size that Pillow warns of, and its error says more.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# malloc would keep blocks of up to 32 MiB for each thread that has once decoded a large image.
Image.core.set_block_size(2**26)


class _PixelsInFlight:
    """Holds a thread back until its image and the others' are within `MAX_PIXELS` together."""

    def __init__(self) -> None:
        self._count, self._change = 0, threading.Condition()

    @contextlib.contextmanager
    def adding(self, count: int) -> Iterator[None]:
        with self._change:
            self._change.wait_for(lambda: self._count + count <= MAX_PIXELS)
            self._count += count
        try:
            yield
        finally:
            with self._change:
                self._count -= count
                self._change.notify_all()


_IN_FLIGHT = _PixelsInFlight()


def decode(path: str | Path) -> np.ndarray:
    """Return uint8 (height, width, 3), with transparent parts on white."""
    return read_upright(path, to_rgb)


def read_upright(path: str | Path, convert: Callable[[Image.Image], Any]) -> np.ndarray:
    """What `convert` makes of the image. It refuses one by raising a ValueError."""
    with opened(str(path), lambda: Path(path).open("rb")) as image:
        return upright(image, convert)


@contextlib.contextmanager
def opened(name: str, open_file: Callable[[], BinaryIO]) -> Iterator[Image.Image]:
    """An image whose header has been read. Any error in this block is the file's fault."""
    try:
        with open_file() as file, Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is over {MAX_PIXELS:,} pixels")
            with _IN_FLIGHT.adding(image.width * image.height), contextlib.closing(image):
                yield image
    except Image.UnidentifiedImageError:
        raise BadFile(f"Cannot read the image {name}: it is empty or not an image.") from None
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders and its EXIF code raise errors of many classes.
        raise BadFile(f"Cannot read the image {name}: {str(error).rstrip('.')}.") from None


def upright(image: Image.Image, convert: Callable[[Image.Image], Any]) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(convert(image))


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255, not scale them.
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("32-bit pixels have no fixed range; save it with 8 or 16 bits")
        image = Image.fromarray(np.round(values / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")

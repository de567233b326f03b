"""Decoding of image files to the upright RGB pixels that a viewer shows."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from hornwork.core.console import logger
from hornwork.core.errors import BadFile, UserError
from hornwork.data.images import depth, tiff

EXTENSIONS = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
# Pillow knows more, and would run Ghostscript on an EPS file whatever its name.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "PPM")
MAX_PIXELS = 80_000_000

# MAX_PIXELS is below the size that Pillow warns of, and our error is more informative.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# malloc would keep blocks of up to 32 MiB for each thread that has once decoded a large image.
Image.core.set_block_size(2**26)


class _PixelsInFlight:
    """Blocks a thread until all images being decoded total at most `MAX_PIXELS`."""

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
_FOLDERS_WITH_PAGES: set[Path] = set()


def decode(path: str | Path, white_level: int = 0) -> np.ndarray:
    """Return uint8 (height, width, 3), with transparent pixels composited on white."""
    with opened_path(path) as image:
        return rgb_pixels(image, white_level)


def read_ids(path: str | Path, convert: Callable[[Image.Image], np.ndarray]) -> np.ndarray:
    """Return `convert` of the upright mask. `convert` raises ValueError to reject the file."""
    with opened_path(path) as image:
        return convert(_upright(depth.as_stored(image)))


def upright_size(path: str | Path) -> tuple[int, int]:
    """Return the width and height after EXIF rotation, reading only the header."""
    with opened_path(path) as image:
        is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return (image.height, image.width) if is_turned else image.size


def opened_path(path: str | Path) -> contextlib.AbstractContextManager[Image.Image]:
    return opened(str(path), lambda: Path(path).open("rb"))


@contextlib.contextmanager
def opened(name: str, open_file: Callable[[], BinaryIO]) -> Iterator[Image.Image]:
    """Yield an image with only its header read. Errors in the block become `BadFile`."""
    try:
        with open_file() as file, _open(file) as image:
            if (pixels := image.width * image.height) > MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is over {MAX_PIXELS:,} pixels")
            if (cost := max(pixels, getattr(image, "cost", 0))) > MAX_PIXELS:
                raise ValueError(f"its bands take more memory than {MAX_PIXELS:,} pixels; tile it")
            # A phone's JPEG counts its depth map or preview as a frame.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                _warn_of_pages(name)
            with _IN_FLIGHT.adding(cost), contextlib.closing(image):
                yield image
    except Image.UnidentifiedImageError:
        raise BadFile(f"Cannot read the image {name}: it is empty or not an image.") from None
    except (UserError, MemoryError):
        raise
    except Exception as error:  # The decoders and Pillow's EXIF code raise errors of many classes.
        raise BadFile(f"Cannot read the image {name}: {str(error).rstrip('.')}.") from None


def _open(file: BinaryIO) -> Image.Image:
    is_tiff = file.read(4) in tiff.SIGNATURES
    file.seek(0)
    return tiff.TiffImage(file) if is_tiff else Image.open(file, formats=_FORMATS)


def _warn_of_pages(name: str) -> None:
    """Warn of a multi-page file, once per folder."""
    if (folder := Path(name).parent) not in _FOLDERS_WITH_PAGES:
        _FOLDERS_WITH_PAGES.add(folder)
        logger.warning(
            f"{name} has several pages or frames. Only the first page of such files is read."
        )


def _upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return image


def rgb_pixels(image: Image.Image, white_level: int = 0) -> np.ndarray:
    """Return the upright RGB of an image that is not yet loaded. `white_level` scales 16 bits."""
    image = _upright(depth.in_8_bits(image, white_level))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))

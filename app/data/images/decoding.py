"""An image file as the upright RGB pixels that a viewer shows."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from hornwork.core.errors import BadFile

EXTENSIONS = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
MAX_PIXELS = 80_000_000

# MAX_PIXELS is below the size that Pillow warns of, and its error says more.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(path: Path) -> np.ndarray:
    """Return uint8 (height, width, 3), with transparent parts on white."""
    return read_upright(path, to_rgb)


def read_upright(path: Path, convert: Callable[[Image.Image], Any]) -> np.ndarray:
    """What `convert` makes of the image. It refuses one by raising a ValueError."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is over {MAX_PIXELS:,} pixels")
            return np.asarray(convert(ImageOps.exif_transpose(image)))
    except Image.UnidentifiedImageError:
        raise BadFile(f"Cannot read the image {path}: it is empty or not an image.") from None
    except Exception as error:  # Pillow's decoders and its EXIF code raise errors of many classes.
        raise BadFile(f"Cannot read the image {path}: {str(error).rstrip('.')}.") from None


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255, not scale them.
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("32-bit pixels have no fixed range; save it with 8 or 16 bits")
        image = Image.fromarray(np.round(values / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")

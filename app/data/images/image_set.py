"""Labeled images at one size, resized exactly for validation and approximately for training."""

import functools
import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from hornwork.data.entries import Entry
from hornwork.data.file_dataset import FileDataset
from hornwork.data.images import augment, decoding, resizing
from hornwork.flags.fields import Size, sides

_LONGEST_TO_WARP = 2**15 - 2  # OpenCV's limit.
_END_OF_JPEG = b"\xff\xd9"
_REDUCTIONS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # With a color flag, these set only the scale.
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


class ImageSet(FileDataset):
    """With `fast_jpeg`, training decodes JPEGs by a faster path than validation does."""

    def __init__(
        self,
        listing: Sequence[Entry],
        size: Size,
        skip_bad_files: bool,
        mode: str = "stretch",
        fast_jpeg: bool = False,
        white_level: int = 0,
    ) -> None:
        self.size, self._mode, options = sides(size), mode, (size, mode, white_level)
        super().__init__(listing, functools.partial(_resized, *options), skip_bad_files)
        self._read_reduced = (lambda n: _reduced(*options, listing[n])) if fast_jpeg else None

    def pixels(self, rows: Iterable[int]) -> np.ndarray:
        """Return uint8 (len(rows), height, width, 3), resized exactly as in the SavedModel."""
        return np.stack(self.arrays(rows))

    def floats(self, rows: np.ndarray) -> np.ndarray:
        return self.pixels(rows).astype("float32")

    def thumbnails(self, rows: np.ndarray) -> np.ndarray:
        return resizing.thumbnails(self.pixels(rows))

    def augmented(
        self, rows: np.ndarray, maps: np.ndarray, colors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return augmented images and labels. A replaced image gets its replacement's label.

        The images stay uint8, a quarter as much to copy as float32. The model casts them on device.
        """
        pixels, labels = np.empty((len(rows), *self.size, 3), np.uint8), self.labels[rows]
        for index, row in enumerate(rows):
            row, source = self.cache.at(self.items, row, self._read_reduced)
            pixels[index] = augment.recolor(self._warp(source, maps[index]), colors[index])
            labels[index] = self.labels[row]
        return pixels, labels

    def _warp(self, source: np.ndarray, affine: np.ndarray) -> np.ndarray:
        """Resize and transform an image in one interpolation."""
        (height, width), shape = self.size, source.shape
        if shape[:2] != self.size:
            down, across = resizing.scales(shape, self.size, self._mode)
            affine = affine * [[across], [down]]
            affine[0, 2] += (shape[1] - 1 - across * (width - 1)) / 2
            affine[1, 2] += (shape[0] - 1 - down * (height - 1)) / 2
        border = cv2.BORDER_CONSTANT if self._mode == "pad" else cv2.BORDER_REPLICATE
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(source, affine, (width, height), flags=flags, borderMode=border)


def _resized(size: Size, mode: str, white_level: int, entry: Entry) -> np.ndarray:
    with decoding.opened(entry.name, entry.open) as image:
        return _fitted(decoding.rgb_pixels(image, white_level), size, mode)


def _fitted(pixels: np.ndarray, size: Size, mode: str) -> np.ndarray:
    return (
        pixels if pixels.shape[:2] == sides(size) else resizing.resize(pixels, size, mode).numpy()
    )


def _reduced(size: Size, mode: str, white_level: int, entry: Entry) -> np.ndarray:
    """Return the image with fewer than four times the pixels of `size`, ready for `_warp`.

    A JPEG can be decoded at 1/2, 1/4 or 1/8 scale, which avoids the resize.
    """
    with decoding.opened(entry.name, entry.open) as image:
        if not isinstance(image, JpegImageFile):
            pixels = decoding.rgb_pixels(image, white_level)
        else:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            shape = image.size if orientation in (5, 6, 7, 8) else image.size[::-1]
            excess = math.sqrt(math.prod(resizing.scales(shape, size, mode)))
            ratio = next((x for x in (8, 4, 2) if x <= min(excess, *shape)), 1)
            pixels = _decode_jpeg(image, ratio, is_upright=orientation == 1)
            if excess < 2 * ratio and max(shape) / ratio < _LONGEST_TO_WARP:
                # The blur approximates a resize's antialiasing filter at a tenth of the cost.
                return cv2.GaussianBlur(pixels, (3, 3), 0) if excess > 1.5 * ratio else pixels
        return _fitted(pixels, size, mode)


def _decode_jpeg(image: Image.Image, ratio: int, is_upright: bool) -> np.ndarray:
    """Decode at 1/`ratio` scale, with OpenCV if possible: the same pixels, with less GIL time.

    OpenCV accepts truncated files, so those go to Pillow.
    """
    if is_upright and image.mode in ("RGB", "L"):
        file = image.fp  # type: ignore[attr-defined]
        file.seek(0)
        if (data := file.read()).endswith(_END_OF_JPEG):
            flags = _REDUCTIONS[ratio] | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
            if (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is not None:
                return pixels
    image.draft(None, (image.width // ratio, image.height // ratio))
    return decoding.rgb_pixels(image)

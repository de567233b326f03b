"""Measuring how many of their 16 bits the images in a folder use."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hornwork.core.errors import BadFile
from hornwork.data.images import decoding, depth

_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm", ".ppm", ".pnm")
_MASK_NAME = re.compile(
    r"(?<![a-z])(masks?|labels?|annotations?|gt|seg)(?![a-z])|segmentation|annot"
)
_HEADERS_PER_FOLDER, _FOLDERS = 16, 64
_FILES_READ = 1000


def measure(root: Path) -> int:
    """Return the smallest 2ⁿ − 1 that bounds a sample's values, or 0 if no image exceeds 8 bits."""
    top = itertools.islice(_candidates(root), _FOLDERS)
    if not any(_is_deep(x) for files in top for x in _sample(files, _HEADERS_PER_FOLDER)):
        return 0
    files = _sample([x for files in _candidates(root) for x in files], _FILES_READ)
    return 2 ** min(max(max(map(_largest, files)).bit_length(), 8), 16) - 1


def _candidates(root: Path) -> Iterator[list[str]]:
    """Yield each folder's files that may be 16-bit images and are not masks, in a fixed order."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(x for x in subfolders if x[0] != ".")
        relative = os.path.relpath(folder, root).lower()
        names = [x for x in names if x.lower().endswith(_MAY_BE_DEEP) and x[0] != "."]
        if not _MASK_NAME.search(relative):
            yield [f"{folder}/{x}" for x in sorted(names) if not _MASK_NAME.search(x.lower())]


def _sample(files: list[str], count: int) -> list[str]:
    return files[:: max(-(-len(files) // count), 1)]


def _is_deep(path: str) -> bool:
    with contextlib.suppress(BadFile), decoding.opened_path(path) as image:  # Reported later.
        return depth.is_deep(image)
    return False


def _largest(path: str) -> int:
    with contextlib.suppress(BadFile), decoding.opened_path(path) as image:
        if depth.is_deep(image):
            return int(np.atleast_3d(depth.deep_values(image))[..., :3].max())
    return 0

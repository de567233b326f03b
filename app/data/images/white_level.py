"""How many of their 16 bits the images of a folder use."""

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
_OF_MASKS = re.compile(
    r"(?<![a-z])(masks?|labels?|annotations?|gt|seg)(?![a-z])|segmentation|annot"
)
_HEADERS_IN_A_FOLDER, _FOLDERS = 16, 64
_FILES_READ = 1000


def measure(root: Path) -> int:
    """The least 2ⁿ − 1 that no value of a sample exceeds, or 0 if there are no deep images."""
    top = itertools.islice(_candidates(root), _FOLDERS)
    if not any(_is_deep(x) for files in top for x in _spread(files, _HEADERS_IN_A_FOLDER)):
        return 0
    files = _spread([x for files in _candidates(root) for x in files], _FILES_READ)
    return 2 ** min(max(max(map(_largest, files)).bit_length(), 8), 16) - 1


def _candidates(root: Path) -> Iterator[list[str]]:
    """Those of each folder, in a fixed order."""
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(x for x in inner if x[0] != ".")
        start = os.path.relpath(folder, root).lower()
        names = [x for x in names if x.lower().endswith(_MAY_BE_DEEP) and x[0] != "."]
        if not _OF_MASKS.search(start):
            yield [f"{folder}/{x}" for x in sorted(names) if not _OF_MASKS.search(x.lower())]


def _spread(files: list[str], count: int) -> list[str]:
    return files[:: max(-(-len(files) // count), 1)]


def _is_deep(path: str) -> bool:
    with contextlib.suppress(BadFile), decoding.opened_path(path) as image:  # Training names it.
        return depth.is_deep(image)
    return False


def _largest(path: str) -> int:
    with contextlib.suppress(BadFile), decoding.opened_path(path) as image:
        return (
            int(np.atleast_3d(depth.deep_values(image))[..., :3].max())
            if depth.is_deep(image)
            else 0
        )
    return 0

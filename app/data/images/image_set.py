"""Labelled images at one size."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from hornwork.data.file_set import FileSet
from hornwork.data.folders import Entry
from hornwork.data.images import resizing


class ImageSet(FileSet):
    @classmethod
    def load(cls, entries: Sequence[Entry], size: int, skip_bad_files: bool) -> Self:
        return cls.read(entries, lambda x: resizing.resize(x, size).numpy(), skip_bad_files)

    def pixels(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """uint8 (len(rows), size, size, 3)."""
        return np.stack(self.arrays(rows))

    def floats(self, rows: np.ndarray) -> np.ndarray:
        return self.pixels(rows).astype("float32")

    def thumbnails(self, rows: np.ndarray) -> np.ndarray:
        return resizing.thumbnails(self.pixels(rows))

"""Labelled images at one size: all checked first, then kept in memory or streamed from disk."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from hornwork.console import say
from hornwork.data import images
from hornwork.data.folders import Entry
from hornwork.errors import UserError

CACHE_BYTES = 512 * 2**20
_CHECKED_AT_ONCE = 256
_DECODERS = ThreadPoolExecutor(thread_name_prefix="hornwork-decode")


class ImageSet:
    """`labels` index `class_names`, the sorted names of the classes that occur."""

    def __init__(self, entries: Sequence[Entry], size: int, cache: np.ndarray | None) -> None:
        self.entries, self.size, self._cache = entries, size, cache
        self.class_names = sorted({entry.class_name for entry in entries})
        self.labels = self.labels_among(self.class_names)

    @classmethod
    def load(cls, entries: Sequence[Entry], size: int, skip_bad_files: bool) -> Self:
        """Decode every image once, so that a bad one is named before any training."""
        fits = len(entries) * size * size * 3 <= CACHE_BYTES
        cache = np.empty((len(entries), size, size, 3), np.uint8) if fits else None
        good: list[Entry] = []
        for start in range(0, len(entries), _CHECKED_AT_ONCE):
            chunk = entries[start : start + _CHECKED_AT_ONCE]
            for entry, future in [(x, _DECODERS.submit(_read, x, size)) for x in chunk]:
                try:
                    pixels = future.result()
                except images.BadImage as error:
                    if not skip_bad_files:
                        raise UserError(f"{error} --skip_bad_files skips such files.") from None
                    say(str(error))
                    continue
                if cache is not None:
                    cache[len(good)] = pixels
                good.append(entry)
        if len(good) < len(entries):
            say(f"Skipped {len(entries) - len(good):,} of {len(entries):,} images.")
        for name in sorted({x.class_name for x in entries} - {x.class_name for x in good}):
            raise UserError(f"No image{name and f' of the class {name!r}'} can be read.")
        return cls(good, size, None if cache is None else cache[: len(good)])

    def __len__(self) -> int:
        return len(self.entries)

    def labels_among(self, class_names: Sequence[str]) -> np.ndarray:
        """Each image's place in `class_names`, which may hold classes that this set lacks."""
        places = {name: place for place, name in enumerate(class_names)}
        return np.array([places[entry.class_name] for entry in self.entries], np.int32)

    def subset(self, is_kept: np.ndarray) -> Self:
        cache = None if self._cache is None else self._cache[is_kept]
        return type(self)(list(itertools.compress(self.entries, is_kept)), self.size, cache)

    def pixels(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """uint8 (len(rows), size, size, 3)."""
        if self._cache is not None:
            return self._cache[np.asarray(rows)]
        return np.stack(list(_DECODERS.map(lambda row: _read(self.entries[row], self.size), rows)))


def _read(entry: Entry, size: int) -> np.ndarray:
    return images.resize(entry.decode(), size).numpy()

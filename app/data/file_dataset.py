"""Labeled files that are read on demand."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from hornwork.core.errors import UserError
from hornwork.data import duplicates
from hornwork.data.entries import Entry, Lazy
from hornwork.data.reading import DecodeCache, LazyDataset


class FileDataset(LazyDataset):
    """`labels` index `class_names`, the sorted names of the classes that occur."""

    def __init__(
        self, listing: Sequence[Entry], read: Callable[[Entry], np.ndarray], skip_bad_files: bool
    ) -> None:
        self.listing, self.items = listing, np.arange(len(listing))
        self.cache = DecodeCache(lambda index: read(listing[index]), len(listing), skip_bad_files)
        seen: dict[str, int] = {}
        self.labels = np.fromiter((seen.setdefault(x.class_name, len(seen)) for x in listing), int)
        self.class_names = list(seen)
        self.class_names, self.labels = sorted(seen), self.labels_among(sorted(seen))

    def __len__(self) -> int:
        return len(self.items)

    @property
    def entries(self) -> Sequence[Entry]:
        return Lazy(len(self), lambda row: self.listing[self.items[row]])

    @property
    def keys(self) -> list[str]:
        return [entry.key for entry in self.entries]

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """Ids that identical files share, as do a group's files. Their errors are correlated."""
        if len(self) > duplicates.MAX_FILES_FOR_WARNINGS:
            return np.arange(len(self))
        groups = [x.group or row for row, x in enumerate(self.entries)]
        return duplicates.first_copies(duplicates.file_keys(self.entries), groups)

    def labels_among(self, class_names: Sequence[str]) -> np.ndarray:
        """Return each file's index in `class_names`, which may be a superset of our classes."""
        indices = {name: index for index, name in enumerate(class_names)}
        return np.array([indices[name] for name in self.class_names], np.int32)[self.labels]

    def subset(self, is_kept: np.ndarray) -> Self:
        kept = copy.copy(self)
        vars(kept).pop("groups", None)
        used, labels = np.unique(self.labels[is_kept], return_inverse=True)
        kept.items, kept.labels = self.items[is_kept], labels.astype(np.int32)
        kept.class_names = [self.class_names[label] for label in used]
        return kept

    def checked(self, check_files: bool) -> Self:
        examples = super().checked(check_files)
        if lost := set(self.class_names) - set(self.readable().class_names):
            raise UserError(f"No file of the class {min(lost)!r} can be read.")
        return examples

    def arrays(self, rows: Iterable[int]) -> list[np.ndarray]:
        return self.cache.many(self.items, rows)

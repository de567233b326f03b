"""Labelled files: all checked first, then kept in memory or streamed from disk."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from hornwork.core.errors import UserError
from hornwork.data.folders import Entry
from hornwork.data.reading import Store


class FileSet:
    """`labels` index `class_names`, the sorted names of the classes that occur."""

    def __init__(self, entries: Sequence[Entry], store: Store[Entry]) -> None:
        self.entries, self._store = entries, store
        self.class_names = sorted({entry.class_name for entry in entries})
        self.labels = self.labels_among(self.class_names)

    @classmethod
    def read(
        cls, entries: Sequence[Entry], prepare: Callable[[Any], np.ndarray], skip_bad_files: bool
    ) -> Self:
        store: Store[Entry] = Store(lambda entry: prepare(entry.decode()))
        good = [entry for entry, _ in store.check(entries, skip_bad_files)]
        if lost := {x.class_name for x in entries} - {x.class_name for x in good}:
            raise UserError(f"No file of the class {min(lost)!r} can be read.")
        return cls(good, store)

    def __len__(self) -> int:
        return len(self.entries)

    def labels_among(self, class_names: Sequence[str]) -> np.ndarray:
        """Each file's index in `class_names`, which may hold classes that this set lacks."""
        indices = {name: index for index, name in enumerate(class_names)}
        return np.array([indices[entry.class_name] for entry in self.entries], np.int32)

    @property
    def keys(self) -> list[str]:
        return [entry.key for entry in self.entries]

    def subset(self, is_kept: np.ndarray) -> Self:
        return type(self)(list(itertools.compress(self.entries, is_kept)), self._store)

    def arrays(self, rows: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        return self._store.many(self.entries[row] for row in rows)

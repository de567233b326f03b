"""Labeled images at their original sizes."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Generic, Self, TypeVar

import numpy as np

from hornwork.data import folders
from hornwork.data.entries import Entry
from hornwork.data.formats.record import LabeledImage
from hornwork.data.reading import DecodeCache, LazyDataset

Summary = TypeVar("Summary")


@dataclasses.dataclass(frozen=True)
class AnnotatedSet(LazyDataset, Generic[Summary]):
    """`summaries` is what stays in memory of each annotation."""

    items: Sequence[LabeledImage]
    summaries: Sequence[Summary]
    cache: DecodeCache[LabeledImage]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def keys(self) -> list[str]:
        return [record.key for record in self.items]

    @property
    def entries(self) -> list[Entry]:
        return [folders.entry(Path(), str(record.image), "") for record in self.items]

    def subset(self, is_kept: np.ndarray) -> Self:
        rows = np.flatnonzero(is_kept).tolist()
        records, summaries = [self.items[n] for n in rows], [self.summaries[n] for n in rows]
        return type(self)(records, summaries, self.cache)

    def at(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (pixels, target). An unreadable example is replaced by the next readable one."""
        return self.cache.at(self.items, row)[1]

    def arrays(self, rows: Iterable[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.cache.many(self.items, rows)

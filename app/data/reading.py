"""On-demand reading of files, and handling of unreadable ones."""

import abc
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, Self

import numpy as np

from hornwork.core.console import logger, progress
from hornwork.core.errors import BadFile, UserError
from hornwork.data.entries import Entry, Item

CACHE_BYTES = 128 * 2**20
_ARRAY_OVERHEAD_BYTES = 300
_SCAN_CHUNK = 256
_DECODERS = ThreadPoolExecutor(thread_name_prefix="hornwork-decode")


class DecodeCache(Generic[Item]):
    """Caches the array or arrays that `read` returns for each of `count` files.

    Only the first `CACHE_BYTES` stay in memory. An unreadable file is reported at its first read.
    """

    def __init__(self, read: Callable[[Item], Any], count: int, skip_bad_files: bool) -> None:
        self._read, self._count, self.skips = read, count, skip_bad_files
        self._cached: dict[tuple, Any] = {}
        self._free_bytes, self._lock = CACHE_BYTES, threading.Lock()
        self.bad: set[Item] = set()

    def attempt(self, item: Item, read: Callable[[Item], Any] | None = None) -> Any:
        """Read `item`, bypassing the cache. Return None for an unreadable file that is skipped."""
        try:
            return None if item in self.bad else (read or self._read)(item)
        except BadFile as error:
            if not self.skips:
                raise BadFile(f"{error} --skip_bad_files skips such files.") from None
            with self._lock:
                if item not in self.bad:
                    self.bad.add(item)
                    logger.info(
                        f"{error} Skipped {len(self.bad):,} of {self._count:,} files so far."
                    )
                if len(self.bad) == self._count:
                    raise UserError("No file can be read.") from None
            return None

    def at(
        self, items: Sequence[Item], row: int, read: Callable[[Item], Any] | None = None
    ) -> tuple[int, Any]:
        """Return (row, arrays). A skipped file is replaced by the next readable one."""
        for distance in range(len(items)):
            item = items[other := (row + distance) % len(items)]
            if (item, read) in self._cached:
                return other, self._cached[item, read]
            if (arrays := self.attempt(item, read)) is not None:
                self._keep((item, read), arrays)
                return other, arrays
        raise UserError("No file of the training split, or of the validation split, can be read.")

    def many(self, items: Sequence[Item], rows: Iterable[int]) -> list[Any]:
        """Return the arrays of `rows`, or of their replacements, decoded in parallel."""
        rows = list(rows)
        map_rows = map if all((items[row], None) in self._cached for row in rows) else _DECODERS.map
        distinct = list(dict.fromkeys(rows))  # The last batch is padded with repeats.
        by_row = dict(
            zip(distinct, map_rows(lambda row: self.at(items, row)[1], distinct), strict=True)
        )
        return [by_row[row] for row in rows]

    def scan(self, items: Sequence[Item], phase: str, read: Callable[[Item], Any]) -> Iterator:
        """Yield `attempt` of each item, run in parallel. `read` should return a small value."""
        bar = progress(phase, len(items))
        for start in range(0, len(items), _SCAN_CHUNK):
            chunk = items[start : start + _SCAN_CHUNK]
            for value in _DECODERS.map(lambda item: self.attempt(item, read), chunk):
                bar.update()
                yield value

    def check(self, items: Sequence[Item]) -> None:
        for _ in self.scan(items, "Checking files", lambda item: len(self._read(item))):
            pass

    def _keep(self, key: tuple, arrays: Any) -> None:
        parts = arrays if isinstance(arrays, tuple) else [arrays]
        self._free_bytes -= sum(x.nbytes + _ARRAY_OVERHEAD_BYTES for x in parts)
        if self._free_bytes >= 0:
            self._cached[key] = arrays


def read_each(
    items: Sequence[Item], read: Callable[[Item], Any], skip_bad_files: bool
) -> Iterator[tuple[Item, Any]]:
    """Yield (item, read(item)) for each readable item, one at a time, as each may be large."""
    cache, bar = DecodeCache(read, len(items), skip_bad_files), progress("Predicting", len(items))
    for item in items:
        if (value := cache.attempt(item)) is not None:
            yield item, value
        bar.update()


class LazyDataset(abc.ABC):
    """Examples stored in files. `items` has an element per example, which `cache` can read."""

    cache: DecodeCache
    items: Any

    @abc.abstractmethod
    def subset(self, is_kept: np.ndarray) -> Self: ...

    @property
    @abc.abstractmethod
    def entries(self) -> Sequence[Entry]:
        """The image or sound file of each item."""

    def checked(self, check_files: bool) -> Self:
        """Return the same examples, after decoding every file once if `check_files` is set."""
        if check_files:
            self.cache.check(self.items)
        return self

    def filtered_as_stored(self, stored: Mapping[str, Any]) -> Self:
        """Return the examples, without unreadable files if the stored run left those out."""
        return self.checked(True).readable() if stored.get("omits_bad_files") else self

    def is_readable(self, rows: Iterable[int] | None = None) -> np.ndarray:
        """Return a mask that is False for files found unreadable so far."""
        items = self.items if rows is None else [self.items[row] for row in rows]
        return np.array([item not in self.cache.bad for item in items], bool)

    def readable(self) -> Self:
        """Return the dataset without the files found unreadable so far."""
        if not self.cache.bad or (is_readable := self.is_readable()).all():
            return self
        return self.subset(is_readable)


def without_bad_files(method: Callable) -> Callable:
    """Decorate a task's `score`, so that a pass which meets bad files is repeated without them."""

    @functools.wraps(method)
    def on_readable(task: Any, model: Any, examples: Any, metadata: Any) -> Any:
        while len(good := examples.readable()):
            result = method(task, model, good, metadata)
            if good.readable() is good:
                return result
        raise UserError("No validation file can be read.")

    return on_readable

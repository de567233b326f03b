"""Reading files on several threads, and keeping what they hold if that is little."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import keras
import numpy as np

from hornwork.core.console import say
from hornwork.core.errors import BadFile, UserError

Item = TypeVar("Item")

CACHE_BYTES = 128 * 2**20
DECODERS = ThreadPoolExecutor(thread_name_prefix="hornwork-decode")
_READ_AT_ONCE = 32


def read_each(
    items: Sequence[Item], read: Callable[[Item], Any], skip_bad_files: bool
) -> Iterator[tuple[Item, Any]]:
    """Each item with what `read` gives. A bad file is named, and raised or else skipped."""
    skipped = 0
    for start in range(0, len(items), _READ_AT_ONCE):
        chunk = items[start : start + _READ_AT_ONCE]
        for item, future in [(x, DECODERS.submit(read, x)) for x in chunk]:
            try:
                value = future.result()
            except BadFile as error:
                if not skip_bad_files:
                    raise UserError(f"{error} --skip_bad_files skips such files.") from None
                say(str(error))
                skipped += 1
            else:
                yield item, value
    if skipped:
        say(f"Skipped {skipped:,} of {len(items):,} files.")
    if skipped == len(items):
        raise UserError("No file can be read.")


class Store(Generic[Item]):
    """The arrays that `read` gives for an item. The first `CACHE_BYTES` of them stay in memory."""

    def __init__(self, read: Callable[[Item], Any]) -> None:
        self._read, self._room = read, CACHE_BYTES
        self._kept: dict[Item, Any] = {}

    def check(self, items: Sequence[Item], skip_bad_files: bool) -> Iterator[tuple[Item, Any]]:
        """Read every item once, so that a bad one is named before any training."""
        for item, arrays in read_each(items, self._read, skip_bad_files):
            self._room -= sum(np.asarray(x).nbytes for x in keras.tree.flatten(arrays))
            if self._room >= 0:
                self._kept[item] = arrays
            yield item, arrays

    def __getitem__(self, item: Item) -> Any:
        return self._kept[item] if item in self._kept else self._read(item)

    def many(self, items: Iterable[Item]) -> list[Any]:
        each = map if self._room >= 0 else DECODERS.map
        return list(each(self.__getitem__, items))

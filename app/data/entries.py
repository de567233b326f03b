"""A listing of files, which costs little memory for each."""

from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeVar

Item = TypeVar("Item")


class Entry(NamedTuple):
    name: str  # For people: the file's path, or its place in a shard.
    key: str  # The same wherever the data is moved to.
    class_name: str
    open: Callable[[], BinaryIO]


class Lazy(Sequence[Item]):
    """Makes each item when it is asked for. `item_at` raises an IndexError past the end."""

    def __init__(self, count: int, item_at: Callable[[int], Item]) -> None:
        self._count, self._item_at = count, item_at

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._item_at(index)

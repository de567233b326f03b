"""File listings that use little memory per file."""

from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeVar

Item = TypeVar("Item")


class Entry(NamedTuple):
    name: str  # Shown in messages: the file's path, or its position in a shard.
    key: str  # Stays the same if the data is moved.
    class_name: str
    open: Callable[[], BinaryIO]
    group: str = ""  # The file's cell in a label table's --group_column.


class Lazy(Sequence[Item]):
    """A sequence that builds items on access. `item_at` must raise IndexError past the end."""

    def __init__(self, count: int, item_at: Callable[[int], Item]) -> None:
        self._count, self._item_at = count, item_at

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._item_at(index)

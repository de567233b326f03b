"""One file under two classes."""

import collections
import contextlib
import hashlib
import os
from collections.abc import Sequence

from hornwork.core.console import logger
from hornwork.data.entries import Entry

_MOST_FILES = 50_000
_MOST_BYTES = 2**28


def warn_of_two_classes(entries: Sequence[Entry]) -> None:
    """Only files of one size are compared, and only as far as that is quick."""
    if len(entries) > _MOST_FILES:
        return
    by_size, room, twins = collections.defaultdict(list), _MOST_BYTES, []
    for entry in entries:
        with contextlib.suppress(OSError):  # It may be a record of a shard.
            by_size[os.path.getsize(entry.name)].append(entry)  # noqa: PTH202
    for size, group in by_size.items():
        if not size or len({x.class_name for x in group}) < 2 or size * len(group) > room:
            continue
        room, firsts = room - size * len(group), dict[bytes, Entry]()
        for entry in group:
            with contextlib.suppress(OSError), entry.open() as file:
                first = firsts.setdefault(hashlib.blake2b(file.read()).digest(), entry)
                twins += [(first, entry)] if first.class_name != entry.class_name else []
    if twins:
        names = " and ".join(x.name for x in twins[0])
        logger.warning(f"{len(twins):,} file(s) are in two classes, such as {names}.")

"""Detection of identical files in different classes."""

import collections
import contextlib
import hashlib
import os
from collections.abc import Sequence

from hornwork.core.console import logger
from hornwork.data.entries import Entry

_MAX_FILES = 50_000
_MAX_BYTES = 2**28


def warn_of_two_classes(entries: Sequence[Entry]) -> None:
    """Warn of identical files in different classes. The check stops at the limits above."""
    if len(entries) > _MAX_FILES:
        return
    by_size, budget, duplicates = collections.defaultdict(list), _MAX_BYTES, []
    for entry in entries:
        with contextlib.suppress(OSError):  # The entry may be a record of a shard.
            by_size[os.path.getsize(entry.name)].append(entry)  # noqa: PTH202
    for size, group in by_size.items():
        if not size or len({x.class_name for x in group}) < 2 or size * len(group) > budget:
            continue
        budget, by_hash = budget - size * len(group), dict[bytes, Entry]()
        for entry in group:
            with contextlib.suppress(OSError), entry.open() as file:
                first = by_hash.setdefault(hashlib.blake2b(file.read()).digest(), entry)
                duplicates += [(first, entry)] if first.class_name != entry.class_name else []
    if duplicates:
        names = " and ".join(x.name for x in duplicates[0])
        logger.warning(f"{len(duplicates):,} file(s) are in two classes, such as {names}.")

"""Finding identical examples, so that a split can keep them on one side."""

import collections
import functools
import hashlib
import os
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy import sparse

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.data.entries import Entry

# Comparing files can mean reading them all, which a warning alone is not worth beyond this count.
MAX_FILES_FOR_WARNINGS = 50_000
_HEAD_BYTES = 4096


def first_copies(*keyings: Iterable[Hashable]) -> np.ndarray:
    """Return, for each example, the index of the first example that shares a key with it.

    Each argument gives every example a key. With several, sharing is transitive across them.
    """
    links = []
    for keys in keyings:
        seen: dict[Hashable, int] = {}
        links.append(np.array([seen.setdefault(key, n) for n, key in enumerate(keys)], int))
    if len(links) == 1:
        return links[0]
    count, ends = len(links[0]), np.concatenate(links)
    edges = np.tile(np.arange(count), len(links)), ends
    graph = sparse.coo_array((np.ones(len(ends)), edges), (count, count))
    return first_copies(sparse.csgraph.connected_components(graph, directed=False)[1].tolist())


def file_keys(entries: Sequence[Entry]) -> list[Hashable]:
    """Return keys that are equal for files with the same bytes. Few files are read in full."""
    keys: list[Hashable] = [_size(x) for x in entries]
    for digest in (functools.partial(_digest, limit=_HEAD_BYTES), _digest):
        counts = collections.Counter(keys)
        alike = [n for n, key in enumerate(keys) if counts[key] > 1]
        bar = progress("Looking for identical files", len(alike))
        for n in alike:
            keys[n] = (keys[n], digest(entries[n]))
            bar.update()
    return keys


def _size(entry: Entry) -> int | None:
    try:
        return os.path.getsize(entry.name)  # noqa: PTH202
    except OSError:  # The entry may be a record of a shard.
        return None


def _digest(entry: Entry, limit: int = -1) -> bytes | str:
    try:
        with entry.open() as file:
            content = file.read(limit)
    except (OSError, UserError):  # Decoding will report the file.
        return entry.name
    return hashlib.blake2b(content, digest_size=16).digest() if content else entry.name


def text_key(*texts: str) -> tuple[str, ...]:
    """Return a key that is equal for texts that differ only in letter case and spacing."""
    return tuple(" ".join(x.casefold().split()) for x in texts)


def warn_of_two_classes(entries: Sequence[Entry]) -> None:
    """Warn of identical files in different classes."""
    if len(entries) > MAX_FILES_FOR_WARNINGS:
        return
    copies = (
        (entries[first], x)
        for first, x in zip(first_copies(file_keys(entries)), entries, strict=True)
    )
    if conflicts := [(a, b) for a, b in copies if a.class_name != b.class_name]:
        names = " and ".join(x.name for x in conflicts[0])
        logger.warning(f"{len(conflicts):,} file(s) are in two classes, such as {names}.")

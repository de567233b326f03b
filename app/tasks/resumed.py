"""The run that is being resumed, whose way of reading its data stays, whatever a new run's is."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

_STORED: contextvars.ContextVar[Any] = contextvars.ContextVar("resumed", default=None)


@contextlib.contextmanager
def resuming(stored: Any) -> Iterator[None]:
    """`stored` is the run's `StoredTask`, or None for a new run."""
    token = _STORED.set(stored)
    try:
        yield
    finally:
        _STORED.reset(token)


def task() -> Any:
    return (stored := _STORED.get()) and stored.task


def metadata(key: str) -> Any:
    return (stored := _STORED.get()) and stored.metadata.get(key)

"""Text for people. It goes to standard error, since standard output is for results."""

import sys
import time
from collections.abc import Mapping, Sequence

_SECONDS_BEFORE_PROGRESS, _SECONDS_BETWEEN_PROGRESS = 3, 10


def printable(text: str) -> str:
    """Escape what would break the line or drive the terminal; a file's name may hold either."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class Meter:
    """Says now and then how far a phase has come. A short one stays silent."""

    def __init__(self, phase: str, total: int | None = None) -> None:
        self._phase, self._done, self._total = phase, 0, total
        self._due = time.monotonic() + _SECONDS_BEFORE_PROGRESS

    def advance(self, count: int = 1) -> None:
        self._done += count
        if time.monotonic() >= self._due:
            say(f"{self._phase}: {self._done:,}" + (f" of {self._total:,}" if self._total else ""))
            self._due = time.monotonic() + _SECONDS_BETWEEN_PROGRESS


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def table(scores: Mapping[str, float]) -> str:
    scores = {printable(name): value for name, value in scores.items()}
    width = max(map(len, scores), default=0)
    return "\n".join(
        f"{name:<{width}}  {value:{'d' if isinstance(value, int) else '.4f'}}"
        for name, value in scores.items()
    )

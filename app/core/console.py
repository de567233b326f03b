"""Text for people. It goes to standard error, since standard output is for results."""

import sys
from collections.abc import Mapping, Sequence


def printable(text: str) -> str:
    """Escape what would break the line or drive the terminal; a file's name may hold either."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def table(scores: Mapping[str, float]) -> str:
    scores = {printable(name): value for name, value in scores.items()}
    width = max(map(len, scores), default=0)
    return "\n".join(
        f"{name:<{width}}  {value:{'d' if isinstance(value, int) else '.4f'}}"
        for name, value in scores.items()
    )

"""Messages and progress bars. They go to standard error, since standard output is for results."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence

from tqdm import tqdm

_SECONDS_BEFORE_PROGRESS, _SECONDS_BETWEEN_LINES = 3, 30
_LINE_FORMAT = "{desc}: {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"


class _StderrHandler(logging.Handler):
    """Writes one line for each message, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + printable(self.format(record)), file=sys.stderr)


logger = logging.getLogger("hornwork")
logger.addHandler(_StderrHandler())
logger.propagate = False  # The root logger's handlers would print each message a second time.
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


class _LoggedBar:
    """A file for tqdm that logs each state of the bar as a line."""

    def write(self, text: str) -> None:
        if text.strip():
            logger.info(text.strip())


def progress(description: str, total: int | None = None, initial: int = 0) -> tqdm:
    """Return a progress bar with the time left, which appears only if the work takes a while.

    Outside a terminal or a notebook, the bar is logged as a line twice a minute.
    """
    is_silenced = not logger.isEnabledFor(logging.INFO)
    options = {"total": total, "initial": initial, "leave": False, "disable": is_silenced}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(desc=description, delay=_SECONDS_BEFORE_PROGRESS, **options)
    return tqdm(
        desc=description,
        file=_LoggedBar(),
        bar_format=_LINE_FORMAT,
        delay=_SECONDS_BETWEEN_LINES,
        mininterval=_SECONDS_BETWEEN_LINES,
        maxinterval=2 * _SECONDS_BETWEEN_LINES,
        position=0,
        **options,
    )


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop the messages of work that will be done, and logged, again."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def printable(text: str) -> str:
    """Escape newlines and terminal control characters, which a file name may contain."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def table(scores: Mapping[str, float]) -> str:
    scores = {printable(name): value for name, value in scores.items()}
    width = max(map(len, scores), default=0)
    return "\n".join(
        f"{name:<{width}}  {value:{'d' if isinstance(value, int) else '.4f'}}"
        for name, value in scores.items()
    )

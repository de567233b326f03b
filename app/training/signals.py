"""Defers SIGTERM and Ctrl-C until the run has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Stopped(KeyboardInterrupt):
    """Raised after the signal `number` has stopped training and a checkpoint has been saved."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(
            f"Stopped by {signal.Signals(number).name}, and saved after step {step:,}."
        )
        self.number = number


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Yield a list that collects the received signals. A second Ctrl-C takes effect at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()  # Only it may set handlers.
    previous = {x: signal.signal(x, note) for x in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

"""SIGTERM and Ctrl-C, held back until the run has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, by the signal `number`, and has saved its state."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(
            f"Stopped by {signal.Signals(number).name}, and saved after step {step:,}."
        )
        self.number = number


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Give a list, which the signals' numbers join. A second Ctrl-C takes effect at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()  # No other may set handlers.
    previous = {x: signal.signal(x, note) for x in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

"""A bar on a terminal or in a notebook, and otherwise plain lines."""

import sys
import time
from collections.abc import Callable, Mapping

import keras

_SHORT_NAMES = {"learning_rate": "rate", "examples_per_second": "examples/s"}
_SECONDS_BETWEEN_BARS, _SECONDS_BETWEEN_LINES = 0.25, 30


class Progress:
    """One epoch's progress."""

    def __init__(self, epoch: int, epochs: int, steps: int) -> None:
        self._title, self._steps = f"Epoch {epoch}/{epochs}", steps
        self._bar = None
        if sys.stdout.isatty() or "ipykernel" in sys.modules:
            print(self._title)
            self._bar = keras.utils.Progbar(steps, width=10)
        self._shown = time.monotonic()

    def update(self, step: int, values: Callable[[], Mapping[str, float]]) -> None:
        """`values` is called only if they are shown, since working out the rate takes time."""
        pause = _SECONDS_BETWEEN_BARS if self._bar else _SECONDS_BETWEEN_LINES
        if time.monotonic() - self._shown > pause and step < self._steps:
            self.show(step, values())

    def show(self, step: int, values: Mapping[str, float]) -> None:
        # Names with a slash come by the dozen, and are for TensorBoard.
        values = {_SHORT_NAMES.get(name, name): x for name, x in values.items() if "/" not in name}
        if self._bar:
            self._bar.stateful_metrics.update(values)
            self._bar.update(step, list(values.items()))
        else:
            parts = (f"{name}: {x:.5g}" for name, x in values.items())
            print(" - ".join([f"{self._title}, step {step}/{self._steps}", *parts]), flush=True)
        self._shown = time.monotonic()

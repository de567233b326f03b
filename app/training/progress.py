"""An epoch's progress bar, and the line that is logged at its end."""

import time
from collections.abc import Callable, Mapping

from hornwork.core.console import logger, progress

_SHORT_NAMES = {"learning_rate": "rate", "examples_per_second": "examples/s"}
_SECONDS_BETWEEN_METRICS = 1


class EpochProgress:
    def __init__(self, epoch: int, epochs: int, steps: int, first_step: int) -> None:
        self._title, self._steps = f"Epoch {epoch}/{epochs}", steps
        self._bar = progress(self._title, steps, first_step)
        self._last_shown = time.monotonic()

    def step(self, metrics: Callable[[], Mapping[str, float]]) -> None:
        """Count a step. `metrics` is called only now and then, since reading the rate is slow."""
        if time.monotonic() - self._last_shown > _SECONDS_BETWEEN_METRICS:
            self._bar.set_postfix_str(_described(metrics()), refresh=False)
            self._last_shown = time.monotonic()
        self._bar.update()

    def finish(self, metrics: Mapping[str, float]) -> None:
        self._bar.close()
        logger.info(f"{self._title}, step {self._steps}/{self._steps} - {_described(metrics)}")


def _described(metrics: Mapping[str, float]) -> str:
    # Names with a slash are per class or per layer, and too many for one line.
    shown = {_SHORT_NAMES.get(name, name): x for name, x in metrics.items() if "/" not in name}
    return " - ".join(f"{name}: {x:.5g}" for name, x in shown.items())

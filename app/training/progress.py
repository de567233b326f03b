"""An epoch's progress bar, and the line that is logged at its end."""

from collections.abc import Mapping

from hornwork.core.console import logger, progress

_SHORT_NAMES = {"learning_rate": "rate", "examples_per_second": "examples/s"}


class EpochProgress:
    def __init__(self, epoch: int, epochs: int, steps: int, first_step: int) -> None:
        self._title, self._steps = f"Epoch {epoch}/{epochs}", steps
        self._bar = progress(self._title, steps, first_step)

    def step(self, loss: float) -> None:
        self._bar.set_postfix_str(f"loss: {loss:.5g}", refresh=False)
        self._bar.update()

    def finish(self, metrics: Mapping[str, float]) -> None:
        self._bar.close()
        # Names with a slash are per class or per layer, and too many for one line.
        shown = (f"{_SHORT_NAMES.get(x, x)}: {metrics[x]:.5g}" for x in metrics if "/" not in x)
        logger.info(" - ".join([f"{self._title}, step {self._steps}/{self._steps}", *shown]))

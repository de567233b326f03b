"""Best-epoch selection and early stopping."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

from hornwork.core.errors import UserError
from hornwork.flags.parsing import suggestion
from hornwork.training.recipe import Recipe

History = Sequence[Mapping[str, float]]

_LESS_IS_BETTER = re.compile(
    r"loss|error|entropy|divergence|hinge|perplexity|bits|false_|far_at_thr|lagging|(^|_)(r?mse|mae|mape|msle|eer)($|_)"
)


def is_lower_better(metric: str) -> bool:
    return bool(_LESS_IS_BETTER.search(metric))


class Selection:
    """Chooses from the history alone, so that a resumed run agrees with an uninterrupted one."""

    def __init__(self, recipe: Recipe) -> None:
        self.metric = recipe.monitor.removeprefix("val_") or ("loss" if recipe.patience else "")
        self._patience = recipe.patience
        by_name = "min" if is_lower_better(self.metric) else "max"
        self.mode = by_name if recipe.monitor_mode == "auto" else recipe.monitor_mode

    def check(self, metrics: Collection[str]) -> None:
        if self.metric not in metrics:
            available = f"Validation gives {', '.join(metrics) or 'nothing'}."
            hint = suggestion(self.metric, metrics)
            raise UserError(f"--monitor cannot watch {self.metric!r}. {available}{hint}")

    def best_epoch(self, history: History) -> int:
        """Return the best epoch, counted from 1: the first of a tie, or the last if no metric."""
        if not self.metric:
            return int(history[-1]["epoch"])
        costs = [row[f"val_{self.metric}"] * (1 if self.mode == "min" else -1) for row in history]
        costs = [math.inf if math.isnan(x) else x for x in costs]
        return int(history[costs.index(min(costs))]["epoch"])

    def should_stop(self, history: History) -> bool:
        since_best = history[-1]["epoch"] - self.best_epoch(history) if history else 0
        return 0 < self._patience <= since_best

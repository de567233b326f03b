"""A task's main score, with its 95% confidence interval and a trivial baseline."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hornwork.training.selection import is_lower_better

_Z = 1.959964
_RESAMPLES, _MAX_UNITS = 1000, 2000


class Baseline(NamedTuple):
    description: str  # The subject of a sentence, such as "Always predicting the mean".
    value: float


class Headline(NamedTuple):
    """The main score's name, its confidence interval and its baseline.

    The interval covers the luck of the validation sample, and not that of the training seed.
    """

    name: str
    interval: tuple[float, float] | None = None
    baseline: Baseline | None = None

    def metrics(self) -> dict[str, float]:
        values = dict(zip(("low", "high"), self.interval or (), strict=False))
        values |= {"baseline": self.baseline.value} if self.baseline else {}
        return {f"{self.name}_{suffix}": float(x) for suffix, x in values.items()}

    def beats_baseline(self, value: float) -> bool:
        """Return whether the whole interval, or else `value`, is better than the baseline."""
        low, high = self.interval or (value, value)
        if not self.baseline:
            return True
        return (
            high < self.baseline.value if is_lower_better(self.name) else low > self.baseline.value
        )

    def describe(self, value: float) -> str:
        text = f"{self.name} is {value:.4g}"
        if self.interval:
            text += ", with a 95% interval of {:.4g} to {:.4g}".format(*self.interval)
        if self.baseline:
            text += f". {self.baseline.description} scores {self.baseline.value:.4g}"
        return text + (
            "." if self.beats_baseline(value) else ". The model does not clearly beat that."
        )


def wilson(is_hit: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Return Wilson's (1927) interval for the fraction of hits.

    Examples with the same id in `groups` are taken to be fully correlated, by Kish's effective
    sample size.
    """
    rate, count = np.mean(is_hit), len(is_hit)
    if groups is not None:
        count = count**2 / np.square(np.bincount(groups)).sum()
    spread = _Z**2 / count
    center, radius = rate + spread / 2, np.sqrt(spread * (rate * (1 - rate) + spread / 4))
    return max((center - radius) / (1 + spread), 0.0), min((center + radius) / (1 + spread), 1.0)


def bootstrap(
    statistics: np.ndarray, score: Callable[[np.ndarray], float], groups: np.ndarray | None = None
) -> tuple[float, float] | None:
    """Return a percentile bootstrap interval (Efron, 1979), or None for a single example or group.

    Args:
        statistics: a row of additive values for each example, such as its counts of errors.
        score: computes the score from a sum of those rows.
        groups: an id for each example. A group is resampled as a whole.
    """
    rng = np.random.default_rng(0)
    ids = np.unique(np.arange(len(statistics)) if groups is None else groups, return_inverse=True)[
        1
    ]
    if (count := min(ids.max() + 1, _MAX_UNITS)) < 2:
        return None
    # Sums of random blocks vary as their examples do, and bound the cost of a large set.
    units = np.zeros((count, *np.shape(statistics)[1:]))
    np.add.at(units, rng.permutation(ids.max() + 1)[ids] % count, statistics)
    draws = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    low, high = np.percentile([score(x) for x in np.tensordot(draws, units, 1)], [2.5, 97.5])
    return float(low), float(high)


def accuracy(
    name: str, is_hit: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None
) -> Headline:
    """Return a classifier's headline. `labels` are the true class ids."""
    majority = np.bincount(labels).max() / len(labels)
    baseline = Baseline("Always predicting the most common class", float(majority))
    return Headline(name, wilson(is_hit, groups), baseline)

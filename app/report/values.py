"""Pictures of predicted numbers and ranks."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hornwork.report.sections import Section, plot, spaced

_MOST_POINTS, _DEEPEST_RANK = 5000, 200


def agreement(wanted: np.ndarray, predicted: np.ndarray, name: str) -> Section:
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    points, errors = figure.subplots(1, 2)
    rows = spaced(len(wanted), _MOST_POINTS)
    points.scatter(wanted[rows], predicted[rows], 9, alpha=min(20 / len(rows) ** 0.5, 1), lw=0)
    points.axline([wanted.mean()] * 2, slope=1, color="gray", lw=1)
    points.set(xlabel="true", ylabel="predicted")
    errors.hist(predicted - wanted, 40)
    errors.set(xlabel="predicted − true", ylabel="rows")
    for axes in (points, errors):
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
    note = f"Of {name}, on the validation rows."
    return Section("Predicted against true", note, plot(figure, "Predictions and their errors"))


def hit_rates(ranks: Mapping[str, np.ndarray]) -> Section:
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="items recommended", ylabel="hit rate", xscale="log")
    depths = np.arange(1, _DEEPEST_RANK + 1)
    for name, own in ranks.items():
        axes.plot(depths, np.searchsorted(np.sort(own), depths, "right") / len(own), label=name)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    note = "The share of users whose last item is among the first so many."
    return Section("Hit rate", note, plot(figure, "Hit rate by the length of the list"))

"""Hit rates by the length of the list."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hornwork.report.sections import Section, plot

_DEEPEST_RANK = 200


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

"""Hit rates by the length of the list."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hornwork.report.sections import Section, plot

_MAX_RANK = 200


def hit_rates(ranks: Mapping[str, np.ndarray]) -> Section:
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="items recommended", ylabel="hit rate", xscale="log")
    depths = np.arange(1, _MAX_RANK + 1)
    for name, values in ranks.items():
        axes.plot(
            depths, np.searchsorted(np.sort(values), depths, "right") / len(values), label=name
        )
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    note = "The fraction of users whose last item is among the top K recommendations."
    return Section("Hit rate", note, plot(figure, "Hit rate by the length of the list"))
